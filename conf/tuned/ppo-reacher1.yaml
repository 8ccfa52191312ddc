# @package _global_
defaults:
  - ppo-reacher20
  - _self_

algo:
  n_steps: 1280
