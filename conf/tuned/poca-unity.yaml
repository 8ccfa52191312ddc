# @package _global_
defaults:
  - /general/poca@_global_
  - _self_

recipe: tuned/poca-unity
noise: { color: 0 } # as for PPO
