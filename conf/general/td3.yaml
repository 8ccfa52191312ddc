# @package _global_
defaults:
  - ddpg
  - _self_

recipe: general/td3
algo:
  target_policy_noise: 0.1
