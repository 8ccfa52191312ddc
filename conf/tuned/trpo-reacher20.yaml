# @package _global_
recipe: tuned/trpo-reacher20
normalize: { obs: true, reward: true }
algo:
  learning_rate: 3.0e-3 # the critic's: target_kl sets the actor's steps
  gamma: 0.9
  gae_lambda: 0.5
  n_steps: 64
  batch_size: 320
  target_kl: 0.02
  cg_max_steps: 10
  n_critic_updates: 5
  policy_kwargs:
    net_arch: [64]
net:
  critic_arch: [128, 128]
  norm: layer
  init: fan_in
optim:
  plateau: { score: 38.8, share: 0.05 }
