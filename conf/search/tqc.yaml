defaults:
  - sac
  - _self_

algo:
  top_quantiles_to_drop_per_net: [0, 2, 5]
