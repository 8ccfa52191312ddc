# @package _global_
defaults:
  - ddpg-reacher20
  - _self_

recipe: tuned/d4pg-reacher20
algo:
  gradient_steps: 1
  n_steps: 1 # longer returns would mostly add up the large noise
  policy_kwargs:
    n_atoms: 31
optim:
  critic_learning_rate: 2.0e-3
  plateau: { score: 38.0, share: 0.04 }
