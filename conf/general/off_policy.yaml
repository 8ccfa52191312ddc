# @package _global_
normalize:
  obs: true
  reward: true
  return_spread: 10 # at 3 or less, SAC often got stuck falling forward on Hopper
algo:
  learning_rate: 1.0e-3
  tau: 0.02
  batch_size: 128
  # With 1,000, HalfCheetah often settles for a slow gait, and MountainCar's goal is not found.
  learning_starts: 5000
  # Null values scale with the number of agents.
  n_steps: null
  train_freq: null
  gradient_steps: null
  policy_kwargs:
    net_arch: [128, 128]
net: { norm: layer }
noise: { sigma: 0.2, color: 2, color_steps: 20_000, color_until_paid: true }
replay:
  recency: 2 # spends the few updates on what the current policy does
  # An agent that cannot fail learns faster from bold, short-sighted targets, as on HalfCheetah.
  # One that can needs cautious targets that look ahead, as on Hopper and Ant.
  optimistic: true
optim:
  # Many updates serve short runs and slow envs. Long runs end at one update per 8 transitions.
  steps_per_update: 1
  update_schedule: { kind: exponential, final: 0.125, steps: 350_000 }
  # Gamma then rises to 0.996. At 0.99, Hopper often learns to run fast and fall.
  gamma_schedule: { kind: linear, final: 0.4, steps: 200_000 }
  schedule: { kind: linear, final: 0.2, steps: 300_000 }
