# @package _global_
defaults:
  - ddpg-crawler
  - _self_

recipe: tuned/td3-crawler
algo:
  tau: 0.06 # the target networks are updated at every second update
  target_policy_noise: 0.15
