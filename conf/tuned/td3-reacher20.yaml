# @package _global_
defaults:
  - ddpg-reacher20
  - _self_

algo:
  target_policy_noise: 0.1
