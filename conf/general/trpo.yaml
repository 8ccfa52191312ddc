# @package _global_
defaults:
  - on_policy
  - _self_

recipe: general/trpo
algo:
  batch_size: 256
  target_kl: 0.02
  cg_max_steps: 10
  n_critic_updates: 8
