# @package _global_
# One update per ten steps. Chosen here: the noise and its decay, and the norm and the action's layer.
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
net: { norm: batch, norm_layers: [1], norm_position: before, action_layer: 2 }
optim: { critic_learning_rate: 1.0e-4 }
noise:
  kind: ou
  theta: 0.15
  sigma: 0.2
  schedule: { kind: exponential, final: 0.1, steps: 10_000_000 }
