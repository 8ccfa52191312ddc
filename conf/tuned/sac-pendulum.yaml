# @package _global_
defaults:
  - ddpg-pendulum
  - _self_

algo:
  ent_coef: auto_0.05
