# SB3's defaults.
_target_: stable_baselines3.A2C
policy: MlpPolicy
learning_rate: 7.0e-4
n_steps: 5
gamma: 0.99
gae_lambda: 1.0
normalize_advantage: false
ent_coef: 0.0
vf_coef: 0.5
max_grad_norm: 0.5
use_rms_prop: true
rms_prop_eps: 1.0e-5
use_sde: false
sde_sample_freq: -1
policy_kwargs:
  net_arch: [64, 64]
  log_std_init: 0.0
  ortho_init: true
