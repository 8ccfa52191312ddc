# @package _global_
defaults:
  - off_policy
recipe: general/tqc
