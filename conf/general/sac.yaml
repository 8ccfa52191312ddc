# @package _global_
defaults:
  - ddpg
  - _self_

algo:
  ent_coef: auto_0.1
