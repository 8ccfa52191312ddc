# @package _global_
defaults:
  - _small_actor
  - _self_

algo:
  ent_coef: auto_0.05
noise:
  kind: none
