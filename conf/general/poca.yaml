# @package _global_
defaults:
  - on_policy
  - _self_

recipe: general/poca
algo:
  learning_rate: 1.0e-3
  batch_size: 256
  n_epochs: 4
  ent_coef: 0.004
optim:
  rollout_size: 2048
  target_kl: 0.05
