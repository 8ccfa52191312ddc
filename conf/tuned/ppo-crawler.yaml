# @package _global_
normalize: { obs: true, reward: true }
algo:
  learning_rate: 4.0e-4
  gamma: 0.98
  gae_lambda: 0.85
  n_steps: 512
  batch_size: 768
  n_epochs: 8
  clip_range: 0.25
  policy_kwargs:
    net_arch: [256, 128]
    log_std_init: -1.0
net: { activation: elu }
optim:
  schedule: { kind: linear, final: 0.5, steps: 3_000_000 }
