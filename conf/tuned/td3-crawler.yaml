# @package _global_
defaults:
  - ddpg-crawler
  - _self_

algo:
  tau: 0.06 # the targets move at every second update
  target_policy_noise: 0.15
