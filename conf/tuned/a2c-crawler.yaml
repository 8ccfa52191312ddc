# @package _global_
recipe: tuned/a2c-crawler
normalize: { obs: true, reward: true }
algo:
  learning_rate: 4.0e-4
  gamma: 0.98
  gae_lambda: 0.85
  n_steps: 32
  normalize_advantage: true
  use_rms_prop: false
  policy_kwargs:
    net_arch: [128, 128]
    log_std_init: -1.0
net: { activation: silu, norm: layer }
optim:
  critic_learning_rate: 1.5e-3
  schedule: { kind: exponential, final: 0.3, steps: 3_000_000 }
