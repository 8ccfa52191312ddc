# @package _global_
defaults:
  - sac-reacher20
  - _self_

recipe: tuned/tqc-reacher20
algo:
  top_quantiles_to_drop_per_net: 0
  policy_kwargs:
    n_quantiles: 10
optim:
  critic_learning_rate: 2.0e-3
