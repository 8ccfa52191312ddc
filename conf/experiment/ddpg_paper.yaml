# @package _global_
# DDPG as in its paper. Not published, so taken from the course's code: 20 arms, 10 updates every 20 steps,
# the noise, the initial weights and gradient clipping.
defaults:
  - override /algo: ddpg
  - override /env: reacher20

features: raw
algo:
  learning_rate: 4.0e-4
  batch_size: 128
  buffer_size: 1_000_000
  tau: 1.0e-3
  learning_starts: 128
  train_freq: 20
  gradient_steps: 10
  policy_kwargs:
    net_arch: [400, 300]
net:
  activation: relu
  norm: batch
  norm_layers: [1]
  norm_position: before
  action_layer: 2
  init: fan_in
  target_statistics: batch # as in the course's DDPG code
optim: { critic_learning_rate: 4.0e-3, max_grad_norm: 1.0 }
noise: { kind: ou, theta: 0.15, sigma: 0.2 }
