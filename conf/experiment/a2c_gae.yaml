# @package _global_
# A2C with GAE on Crawler. Chosen here: the widths, Adam, and the upper ends of the published ranges.
defaults:
  - override /algo: a2c
  - override /env: crawler

env: { max_episode_steps: 1000 }
algo:
  learning_rate: 3.0e-4
  gamma: 0.99
  gae_lambda: 0.95
  n_steps: 5
  max_grad_norm: 0.2
  ent_coef: 0.001
  vf_coef: 1.0
  use_rms_prop: false
  policy_kwargs:
    net_arch: [256, 128]
net: { activation: leaky_relu }
optim: { actor_weight_decay: 1.0e-5, critic_weight_decay: 1.0e-5 }
