# @package _global_
# DDPG's defaults, with the paper's atoms, returns and priorities. The atoms' range follows the rewards.
algo:
  _target_: sb3_control.agents.D4PG
  policy: MlpPolicy
  learning_rate: 1.0e-3
  buffer_size: 1_000_000
  learning_starts: 100
  batch_size: 256
  tau: 0.005
  gamma: 0.99
  train_freq: 1
  gradient_steps: 1
  n_steps: 5
  target_update_interval: 1
  policy_kwargs:
    net_arch: [400, 300]
    n_critics: 1
    n_atoms: 51
noise:
  kind: gaussian
replay:
  prioritized: true
