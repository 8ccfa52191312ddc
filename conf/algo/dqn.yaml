# SB3's defaults.
_target_: stable_baselines3.DQN
policy: MlpPolicy
learning_rate: 1.0e-4
buffer_size: 1_000_000
learning_starts: 100
batch_size: 32
tau: 1.0
gamma: 0.99
train_freq: 4
gradient_steps: 1
n_steps: 1
target_update_interval: 10_000
exploration_fraction: 0.1
exploration_initial_eps: 1.0
exploration_final_eps: 0.05
max_grad_norm: 10
policy_kwargs:
  net_arch: [64, 64]
