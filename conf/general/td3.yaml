# @package _global_
defaults:
  - ddpg
  - _self_

recipe: general/td3
noise: { sigma: 0.3 } # at 0.2, Hopper often settles for standing still
