# MA-POCA, with the defaults of ML-Agents' poca trainer.
_target_: sb3_control.agents.poca.POCA
policy: MlpPolicy
learning_rate: 3.0e-4
n_steps: 2048
batch_size: 1024
n_epochs: 3
gamma: 0.99
gae_lambda: 0.95
clip_range: 0.2
normalize_advantage: true
ent_coef: 0.005
vf_coef: 0.5
max_grad_norm: 0.5
policy_kwargs:
  net_arch: [128, 128]
  log_std_init: -1.1
  ortho_init: true
