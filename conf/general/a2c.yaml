# @package _global_
defaults:
  - on_policy
  - _self_

recipe: general/a2c
algo:
  learning_rate: 7.0e-4
  gamma: 0.997 # at 0.99, LunarLander learns to hover
  gae_lambda: 0.9 # with less, or with more noise, HalfCheetah often learns to slide on its back
  policy_kwargs: { log_std_init: -1.1 }
  ent_coef: 0.002
  normalize_advantage: false # with no clipping to hold it back, the policy would follow noise at full speed
optim:
  rollout_size: 256
  critic_learning_rate: 2.0e-3
  gamma_schedule: { kind: constant }
  schedule: { final: 0.2, steps: 500_000 }
