# python -m sb3_control.tune; --help lists the options. Those of training apply to every trial.
defaults:
  - schema/config
  - schema/tune
  - _self_
  - algo: ddpg
  - optional general: null # the algorithm's, if there is no tuned file
  - env: reacher20
  - experiment: tuned
  - optional tuned: ../${experiment}/${algo}-${env} # found only if experiment=tuned
  - optional search: ${algo}

recipe: defaults
stop_on_solve: false
console: quiet
wandb:
  mode: disabled
  video: false
