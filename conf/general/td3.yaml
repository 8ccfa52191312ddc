# @package _global_
defaults:
  - ddpg
  - _self_

algo:
  target_policy_noise: 0.1
