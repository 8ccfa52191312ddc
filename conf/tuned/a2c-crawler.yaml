# @package _global_
normalize: { obs: true, reward: true }
algo:
  learning_rate: 5.0e-4
  gamma: 0.97
  gae_lambda: 0.9
  n_steps: 32
  normalize_advantage: true
  use_rms_prop: false
  policy_kwargs:
    net_arch: [256, 128]
    log_std_init: -1.0
net: { activation: elu }
