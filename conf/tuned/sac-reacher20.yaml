# @package _global_
defaults:
  - ddpg-reacher20
  - _self_

algo:
  ent_coef: auto_0.05
noise:
  kind: none
