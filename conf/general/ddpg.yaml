# @package _global_
recipe: general/ddpg
normalize:
  obs: true
  reward: true
  return_spread: 10 # at 3 or less, SAC often got stuck falling forward on Hopper
algo:
  learning_rate: 1.0e-3
  tau: 0.05
  batch_size: 128
  # Null values scale with the number of agents.
  n_steps: null
  learning_starts: null
  train_freq: null
  gradient_steps: null
  policy_kwargs:
    net_arch: [128, 128]
net: { norm: layer }
noise: { sigma: 0.2, color: 2, color_steps: 20_000, color_until_paid: true }
