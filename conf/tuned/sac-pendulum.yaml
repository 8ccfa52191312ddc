# @package _global_
defaults:
  - ddpg-pendulum
  - _self_

recipe: tuned/sac-pendulum
algo:
  ent_coef: auto_0.05
