# @package _global_
# The general recipe, with white noise.
defaults:
  - /general/ppo@_global_
  - _self_

recipe: tuned/ppo-unity
noise: { color: 0 } # an agent that keeps to a discrete action mostly walks into walls
