# @package _global_
# SB3's defaults, and the noise without which DDPG does not explore.
algo:
  _target_: stable_baselines3.DDPG
  policy: MlpPolicy
  learning_rate: 1.0e-3
  buffer_size: 1_000_000
  learning_starts: 100
  batch_size: 256
  tau: 0.005
  gamma: 0.99
  train_freq: 1
  gradient_steps: 1
  n_steps: 1
  target_update_interval: 1
  policy_kwargs:
    net_arch: [400, 300]
    n_critics: 1
noise:
  kind: gaussian
