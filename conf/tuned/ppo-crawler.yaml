# @package _global_
recipe: tuned/ppo-crawler
normalize: { obs: true, reward: true }
algo:
  learning_rate: 6.0e-4
  gamma: 0.98
  gae_lambda: 0.85
  n_steps: 256
  batch_size: 512
  n_epochs: 4
  clip_range: 0.25
  policy_kwargs:
    net_arch: [128, 128]
    log_std_init: -1.0
net: { activation: elu }
optim:
  critic_learning_rate: 1.0e-3
  schedule: { kind: exponential, final: 0.05, steps: 6_000_000 }
