# @package _global_
# After shogan50/p2_continuous_control. Not in the published table, so chosen here: OU's theta,
# the action's layer, the initial weights and gradient clipping.
defaults:
  - override /algo: ddpg
  - override /env: reacher20

features: raw
algo:
  learning_rate: 1.0e-3
  batch_size: 2560
  buffer_size: 100_000
  tau: 1.0e-3
  learning_starts: 2560
  policy_kwargs:
    net_arch: [400, 300]
net:
  norm: batch
  norm_layers: [1]
  norm_position: after
  action_layer: 2
  init: fan_in
  target_statistics: batch # as in the course's DDPG code
optim: { critic_learning_rate: 1.0e-3, max_grad_norm: 1.0 }
noise:
  kind: ou
  theta: 0.15
  sigma: 0.1
  schedule: { kind: exponential, final: 0.001, steps: 2_763_033 } # 0.99995 per step of 20 arms
