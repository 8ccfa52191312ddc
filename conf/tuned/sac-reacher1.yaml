# @package _global_
defaults:
  - sac-reacher20
  - _self_

algo:
  train_freq: 10
