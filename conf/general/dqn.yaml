# @package _global_
recipe: general/dqn
normalize: { obs: true, reward: true, return_spread: 10 }
algo:
  learning_rate: 1.0e-3
  batch_size: 128
  target_update_interval: 256
  exploration_final_eps: 0.02
  # Null values scale with the number of agents.
  n_steps: null
  learning_starts: null
  train_freq: null
  gradient_steps: null
  policy_kwargs:
    net_arch: [128, 128]
net: { norm: layer }
noise: { epsilon_steps: 20_000 }
optim:
  schedule: { kind: linear, final: 0.2, steps: 300_000 }
