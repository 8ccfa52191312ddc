# python -m sb3_control.compare; --help lists the options.
defaults:
  - schema: compare
  - _self_
