# @package _global_
recipe: general/crossq
# CrossQ normalizes its inputs and layers itself.
algo:
  batch_size: 128
  # Null values scale with the number of agents.
  n_steps: null
  learning_starts: null
  train_freq: null
  gradient_steps: null
  policy_kwargs:
    net_arch: { pi: [128, 128], qf: [256, 256] }
