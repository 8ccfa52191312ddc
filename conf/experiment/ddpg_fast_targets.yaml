# @package _global_
# Fast target updates. Chosen here: 20 arms, the widths, one update per step, weight decay on the critic.
defaults:
  - override /algo: ddpg
  - override /env: reacher20

features: raw
algo:
  learning_rate: 5.0e-4
  batch_size: 64
  buffer_size: 100_000
  tau: 0.1
  target_update_interval: 5
  learning_starts: 64
  policy_kwargs:
    net_arch: [400, 300]
net: { action_layer: 2 }
optim: { critic_learning_rate: 5.0e-4, critic_weight_decay: 1.0e-4 }
noise:
  kind: ou
  theta: 0.15
  sigma: 0.1
  schedule: { kind: exponential, final: 0.001, steps: 1_381_482 } # 0.9999 per step of 20 arms
