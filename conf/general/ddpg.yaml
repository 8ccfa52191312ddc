# @package _global_
defaults:
  - off_policy
  - _self_

recipe: general/ddpg
optim: { saturation_penalty: 0.001 } # without it, actions stick at their bounds on LunarLander
