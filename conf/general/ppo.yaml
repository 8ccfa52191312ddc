# @package _global_
defaults:
  - on_policy
  - _self_

recipe: general/ppo
algo:
  learning_rate: 1.0e-3
  batch_size: 256
  n_epochs: 8
  target_kl: 0.05 # ends the epochs of an update that goes too far
optim: { target_kl: 0.025, update_factor: auto }
