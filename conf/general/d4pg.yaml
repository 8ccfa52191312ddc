# @package _global_
defaults:
  - ddpg
recipe: general/d4pg
