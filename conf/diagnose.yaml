# python -m sb3_control.diagnose; --help lists the options.
defaults:
  - schema: diagnose
  - _self_
