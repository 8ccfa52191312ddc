# SB3's defaults.
_target_: stable_baselines3.SAC
policy: MlpPolicy
learning_rate: 3.0e-4
buffer_size: 1_000_000
learning_starts: 100
batch_size: 256
tau: 0.005
gamma: 0.99
train_freq: 1
gradient_steps: 1
n_steps: 1
target_update_interval: 1
ent_coef: auto
target_entropy: auto
use_sde: false
sde_sample_freq: -1
use_sde_at_warmup: false
policy_kwargs:
  net_arch: [256, 256]
  n_critics: 2
  log_std_init: -3
