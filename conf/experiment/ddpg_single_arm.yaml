# @package _global_
# One arm; with env=reacher20 it learns from a random 10. Chosen here: OU's parameters; decay on the critic.
defaults:
  - override /algo: ddpg
  - override /env: reacher1

features: raw
algo:
  learning_rate: 2.0e-3
  batch_size: 128
  buffer_size: 1_000_000
  tau: 1.0e-3
  target_update_interval: 20
  learning_starts: 128
  policy_kwargs:
    net_arch: [256, 128, 64]
net: { action_layer: 2, init: fan_in, last_layer_bound: 3.0e-3 }
optim: { critic_learning_rate: 1.0e-4, critic_weight_decay: 1.0e-4 }
noise: { kind: ou, theta: 0.15, sigma: 0.2 }
replay: { agents_per_step: 10 }
