# @package _global_
defaults:
  - d4pg-reacher20
  - _self_

algo:
  train_freq: 10
