# @package _global_
# A smaller actor and quicker rates, on which other files here build.
defaults:
  - ddpg-reacher20
  - _self_

algo:
  learning_rate: 5.0e-4
  tau: 0.15
  policy_kwargs:
    net_arch: [64, 64]
net: { critic_arch: [128, 128] }
optim:
  critic_learning_rate: 2.0e-3
  schedule: { final: 0.1, steps: 500_000 }
