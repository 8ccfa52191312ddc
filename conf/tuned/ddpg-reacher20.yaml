# @package _global_
recipe: tuned/ddpg-reacher20
reward_scale: 25 # a step in the goal is worth 1
normalize: { obs: true }
algo:
  learning_rate: 6.0e-4
  gamma: 0.9
  tau: 0.05
  batch_size: 256
  gradient_steps: 2
  buffer_size: 200_000
  learning_starts: 5000
  policy_kwargs:
    net_arch: [64, 64]
net:
  critic_arch: [128, 128]
  activation: silu
  norm: layer
  init: fan_in
optim:
  critic_learning_rate: 1.0e-3
  schedule: { kind: exponential, final: 0.15, steps: 600_000 }
  plateau: { score: 36.0, share: 0.005 }
noise:
  kind: gaussian
  sigma: 0.7 # large at first, to find the goal
  schedule: { kind: exponential, final: 0.1, steps: 300_000 }
replay:
  prioritized: auto # at first few steps are rewarded, and those have the large TD errors
  beta: 0.0
  beta_steps: 1_000_000_000 # in effect, never: later the large errors are the rare misses
