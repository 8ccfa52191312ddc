# @package _global_
defaults:
  - _small_actor
  - _self_

algo:
  train_freq: 10
