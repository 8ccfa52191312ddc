# @package _global_
recipe: tuned/ppo-reacher20
normalize: { obs: true, reward: true }
algo:
  learning_rate: 1.3e-3
  gamma: 0.95
  gae_lambda: 0.6
  clip_range: 0.25
  n_steps: 64
  batch_size: 320
  n_epochs: 5
  policy_kwargs:
    net_arch: [128]
    log_std_init: -0.2
net:
  critic_arch: [128, 128]
  norm: layer
  init: fan_in
optim:
  critic_learning_rate: 3.0e-3
  schedule: { kind: exponential, final: 0.05, steps: 1_000_000 }
  plateau: { score: 38.8, share: 0.2 }
