# @package _global_
# One update per ten steps. Not published, so chosen here: the noise and its decay, the norm's layer,
# the action's layer and the initial weights.
defaults:
  - override /algo: ddpg
  - override /env: reacher20

features: raw
algo:
  learning_rate: 1.0e-3
  batch_size: 1024
  buffer_size: 1_000_000
  tau: 1.0e-3
  train_freq: 10
  gradient_steps: 1
  learning_starts: 1024
  policy_kwargs:
    net_arch: [128, 256]
net:
  norm: batch
  norm_layers: [1]
  norm_position: before
  action_layer: 2
  init: sb3
  target_statistics: batch # as in the course's DDPG code
optim: { critic_learning_rate: 1.0e-4 }
noise:
  kind: ou
  theta: 0.15
  sigma: 0.2
  schedule: { kind: exponential, final: 0.1, steps: 10_000_000 }
