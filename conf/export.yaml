# python -m sb3_control.export; --help lists the options.
defaults:
  - schema: export
  - _self_
