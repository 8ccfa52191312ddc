defaults:
  - ddpg
  - _self_

algo:
  policy_delay: [1, 2]
  target_policy_noise: { low: 0.05, high: 0.3 }
