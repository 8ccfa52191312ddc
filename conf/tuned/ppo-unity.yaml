# @package _global_
# The general recipe, for scenes with many agents and mostly discrete actions.
defaults:
  - /general/ppo@_global_
  - _self_

recipe: tuned/ppo-unity
algo: { batch_size: 128, n_epochs: 4 }
optim: { rollout_size: 1024 }
noise: { color: 0 } # an agent that keeps to a discrete action mostly walks into walls
