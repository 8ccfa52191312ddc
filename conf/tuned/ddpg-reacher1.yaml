# @package _global_
defaults:
  - ddpg-reacher20
  - _self_

recipe: tuned/ddpg-reacher1
algo:
  train_freq: 10
  gradient_steps: 1
optim:
  plateau: { score: 38.0, share: 0.04 }
