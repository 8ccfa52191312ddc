# @package _global_
recipe: tuned/sac-crawler
normalize: { obs: true }
algo:
  learning_rate: 4.0e-4
  gamma: 0.975
  tau: 0.03
  n_steps: 3
  batch_size: 256
  buffer_size: 400_000
  learning_starts: 6000
  ent_coef: auto_0.02
  target_entropy: -30
  policy_kwargs:
    net_arch: [128, 128]
net: { critic_arch: [256, 128], activation: elu, norm: layer, norm_in: critic }
optim: { critic_learning_rate: 7.0e-4 }
