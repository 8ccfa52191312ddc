# python -m sb3_control.tune; --help lists the options. Those of training apply to every trial.
defaults:
  - schema/config
  - schema/tune
  - _self_
  - algo: ddpg
  - optional general: ${sb3_control.general_recipe:${experiment},${algo},${env}} # unless there is a tuned file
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
