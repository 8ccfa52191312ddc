# @package _global_
defaults:
  - /tuned/ppo-reacher20 # an experiment inherits no tuned settings unless it asks
  - _self_
  - override /algo: ppo

episodes: 10
env:
  wrappers:
    - _target_: custom.EffortPenalty
      weight: 0.002
net:
  extractor:
    _target_: custom.Residual
callbacks:
  - _target_: custom.LogEffort
