# @package _global_
recipe: general/ppo
normalize: { obs: true, reward: true }
algo:
  learning_rate: 7.0e-4
  n_steps: null # follows the number of agents
  batch_size: 128
  n_epochs: 5
  policy_kwargs:
    net_arch: [128, 128]
    log_std_init: -0.7
net: { activation: elu }
