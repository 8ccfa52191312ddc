defaults:
  - ppo
  - _self_
