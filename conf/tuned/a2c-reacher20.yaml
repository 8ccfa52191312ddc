# @package _global_
normalize: { obs: true, reward: true }
algo:
  learning_rate: 2.0e-3
  gamma: 0.92
  gae_lambda: 0.8
  n_steps: 8
  normalize_advantage: true
  use_rms_prop: false
  policy_kwargs:
    net_arch: [64, 64]
    log_std_init: -0.5
optim:
  schedule: { kind: exponential, final: 0.02, steps: 1_000_000 }
