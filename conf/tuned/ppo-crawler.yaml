# @package _global_
normalize: { obs: true, reward: true }
algo:
  learning_rate: 4.0e-4
  gamma: 0.98
  gae_lambda: 0.9
  n_steps: 512
  batch_size: 512
  n_epochs: 5
  policy_kwargs:
    net_arch: [256, 128]
    log_std_init: -1.0
optim:
  schedule: { kind: linear, final: 0.25, steps: 3_000_000 }
