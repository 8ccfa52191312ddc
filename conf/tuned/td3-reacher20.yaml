# @package _global_
defaults:
  - ddpg-reacher20
  - _self_

algo:
  policy_delay: 1
  target_policy_noise: 0.1
