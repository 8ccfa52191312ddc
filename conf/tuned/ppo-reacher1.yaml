# @package _global_
defaults:
  - ppo-reacher20
  - _self_

recipe: tuned/ppo-reacher1
algo:
  n_steps: 1280
