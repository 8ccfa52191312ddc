# @package _global_
defaults:
  - _small_actor
  - _self_

algo:
  policy_delay: 1
  target_policy_noise: 0.1
