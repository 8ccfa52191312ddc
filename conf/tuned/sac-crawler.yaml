# @package _global_
normalize: { obs: true }
algo:
  learning_rate: 5.0e-4
  gamma: 0.96
  tau: 0.05
  n_steps: 3
  batch_size: 256
  buffer_size: 300_000
  learning_starts: 12_000
  train_freq: 2
  ent_coef: auto_0.02
  target_entropy: -30
  policy_kwargs:
    net_arch: [128, 128]
net: { critic_arch: [256, 128], norm: layer }
optim: { critic_learning_rate: 1.0e-3 }
