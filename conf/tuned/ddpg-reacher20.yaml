# @package _global_
reward_scale: 25
normalize: { obs: true }
algo:
  learning_rate: 1.0e-3
  gamma: 0.9
  tau: 0.05
  n_steps: 3
  batch_size: 256
  buffer_size: 200_000
  learning_starts: 3000
  policy_kwargs:
    net_arch: [64, 64]
net: { norm: layer, init: fan_in }
optim:
  critic_learning_rate: 2.0e-3
  schedule: { kind: exponential, final: 0.1, steps: 600_000 }
  plateau: { score: 38.5, share: 0.05 }
noise:
  kind: gaussian
  sigma: 0.4
  schedule: { kind: exponential, final: 0.2, steps: 200_000 }
