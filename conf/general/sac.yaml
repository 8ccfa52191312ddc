# @package _global_
defaults:
  - ddpg
recipe: general/sac
