# @package _global_
defaults:
  - dqn
  - _self_

recipe: general/qrdqn
algo:
  policy_kwargs: { n_quantiles: 16 }
