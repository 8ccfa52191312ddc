# @package _global_
# DDPG as in its paper. Not published, so chosen here: 20 arms, one update per step, the noise,
# the first weights, gradient clipping and the activation: at this critic rate nearly all plain ReLUs die.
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
  policy_kwargs:
    net_arch: [400, 300]
net:
  activation: leaky_relu
  norm: batch
  norm_layers: [1]
  norm_position: before
  action_layer: 2
  init: fan_in
  target_statistics: batch # as in the course's DDPG code
optim: { critic_learning_rate: 4.0e-3, max_grad_norm: 1.0 }
noise: { kind: ou, theta: 0.15, sigma: 0.1 }
