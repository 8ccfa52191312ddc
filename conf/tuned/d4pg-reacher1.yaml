# @package _global_
defaults:
  - d4pg-reacher20
  - _self_

recipe: tuned/d4pg-reacher1
algo:
  train_freq: 10
