# @package _global_
defaults:
  - td3-reacher20
  - _self_

algo:
  train_freq: 10
