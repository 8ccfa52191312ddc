# @package _global_
defaults:
  - td3-reacher20
  - _self_

recipe: tuned/td3-reacher1
algo:
  train_freq: 10
