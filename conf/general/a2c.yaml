# @package _global_
defaults:
  - on_policy
  - _self_

recipe: general/a2c
algo:
  learning_rate: 7.0e-4
  use_rms_prop: false
optim: { rollout_size: 128, critic_learning_rate: 2.0e-3 }
