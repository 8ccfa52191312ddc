# @package _global_
recipe: tuned/ddpg-pendulum
reward_scale: 0.1
normalize: { obs: true }
algo:
  learning_rate: 1.0e-3
  gamma: 0.97
  tau: 0.05
  batch_size: 128
  buffer_size: 100_000
  learning_starts: 600
  train_freq: 2
  policy_kwargs:
    net_arch: [64, 64]
net: { norm: layer }
optim: { critic_learning_rate: 2.0e-3 }
