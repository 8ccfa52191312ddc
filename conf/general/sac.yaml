# @package _global_
defaults:
  - ddpg
  - _self_

recipe: general/sac
algo:
  ent_coef: auto_0.1
