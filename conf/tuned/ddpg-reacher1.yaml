# @package _global_
defaults:
  - ddpg-reacher20
  - _self_

algo:
  train_freq: 10
