# SB3's defaults.
_target_: stable_baselines3.PPO
policy: MlpPolicy
learning_rate: 3.0e-4
n_steps: 2048
batch_size: 64
n_epochs: 10
gamma: 0.99
gae_lambda: 0.95
clip_range: 0.2
clip_range_vf: null
normalize_advantage: true
ent_coef: 0.0
vf_coef: 0.5
max_grad_norm: 0.5
target_kl: null
use_sde: false
sde_sample_freq: -1
policy_kwargs:
  net_arch: [64, 64]
  log_std_init: 0.0
  ortho_init: true
