# @package _global_
defaults:
  - sac-reacher20
  - _self_

recipe: tuned/sac-reacher1
algo:
  train_freq: 10
