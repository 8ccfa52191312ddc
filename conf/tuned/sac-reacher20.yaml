# @package _global_
defaults:
  - ddpg-reacher20
  - _self_

algo:
  ent_coef: auto_0.01
noise:
  kind: none
