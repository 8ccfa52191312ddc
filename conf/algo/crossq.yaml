# sb3-contrib's defaults. Needs the extra "contrib".
_target_: sb3_contrib.CrossQ
policy: MlpPolicy
learning_rate: 1.0e-3
buffer_size: 1_000_000
learning_starts: 100
batch_size: 256
gamma: 0.99
train_freq: 1
gradient_steps: 1
n_steps: 1
ent_coef: auto
target_entropy: auto
use_sde: false
sde_sample_freq: -1
use_sde_at_warmup: false
policy_delay: 3
policy_kwargs:
  net_arch: { pi: [256, 256], qf: [1024, 1024] }
  batch_norm: true
