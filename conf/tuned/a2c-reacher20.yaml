# @package _global_
recipe: tuned/a2c-reacher20
normalize: { obs: true, reward: true }
algo:
  learning_rate: 1.3e-3
  gamma: 0.95
  gae_lambda: 0.85
  n_steps: 5
  normalize_advantage: true
  use_rms_prop: false
  policy_kwargs:
    net_arch: [128]
    log_std_init: 0.0
net: { critic_arch: [64, 64] }
optim:
  critic_learning_rate: 5.0e-3
  schedule: { kind: exponential, final: 0.05, steps: 800_000 }
  plateau: { score: 38.8, share: 0.2 }
