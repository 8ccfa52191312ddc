# @package _global_
reward_scale: 25 # a step in the goal is worth 1
normalize: { obs: true }
algo:
  learning_rate: 6.0e-4
  gamma: 0.9
  tau: 0.05
  batch_size: 256
  buffer_size: 200_000
  learning_starts: 5000
  policy_kwargs:
    net_arch: [128, 128]
net:
  activation: silu
  norm: layer
  init: fan_in
optim:
  critic_learning_rate: 1.0e-3
  schedule: { kind: exponential, final: 0.2, steps: 600_000 }
  plateau: { score: 38.0, share: 0.04 }
noise:
  kind: gaussian
  sigma: 0.7 # wide at first, to find the goal
  schedule: { kind: exponential, final: 0.1, steps: 300_000 }
