defaults:
  - dqn
  - _self_

algo:
  policy_kwargs:
    n_quantiles: [8, 16, 50]
