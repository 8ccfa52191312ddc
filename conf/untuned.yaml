# @package _global_
# Stands in for conf/tuned/ALGO-ENV.yaml where there is none.
defaults:
  - optional /general: ${algo}
  # Again, so that what a task's own file sets wins. Hydra drops one slash as it fills in the name.
  - //env/../env/${env}
