# python -m sb3_control.dashboard; --help lists the options.
defaults:
  - schema: dashboard
  - _self_
