# python -m sb3_control.enjoy; --help lists the options.
defaults:
  - schema: enjoy
  - schema/env
  - _self_
  - env: null # the run's own
