# sb3-contrib's defaults. Needs the extra "contrib".
_target_: sb3_contrib.TRPO
policy: MlpPolicy
learning_rate: 1.0e-3
n_steps: 2048
batch_size: 128
gamma: 0.99
gae_lambda: 0.95
normalize_advantage: true
target_kl: 0.01
cg_max_steps: 15
cg_damping: 0.1
n_critic_updates: 10
use_sde: false
sde_sample_freq: -1
policy_kwargs:
  net_arch: [64, 64]
  log_std_init: 0.0
  ortho_init: true
