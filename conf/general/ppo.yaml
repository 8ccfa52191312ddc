# @package _global_
defaults:
  - on_policy
  - _self_

recipe: general/ppo
algo:
  learning_rate: 1.0e-3
  batch_size: 256
  n_epochs: 6
  ent_coef: 0.004
  target_kl: 0.1 # stops the epochs early if the policy moves too far
optim:
  rollout_size: 2048 # with fewer, a sparse reward such as Reacher's is often lost in the noise
  target_kl: 0.05
