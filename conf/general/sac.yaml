# @package _global_
defaults:
  - off_policy
  - _self_

recipe: general/sac
algo:
  policy_delay: 2
  target_entropy: null # depends on the number of actions
