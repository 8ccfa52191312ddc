# @package _global_
normalize: { obs: true, reward: true }
algo:
  learning_rate: 2.0e-3
  gamma: 0.95
  gae_lambda: 0.7
  clip_range: 0.25
  n_steps: 32
  batch_size: 320
  n_epochs: 5
  policy_kwargs:
    net_arch: [128]
    log_std_init: -0.2
net: { critic_arch: [64, 64] }
optim:
  critic_learning_rate: 4.0e-3
  schedule: { kind: exponential, final: 0.05, steps: 800_000 }
  plateau: { score: 38.8, share: 0.2 }
