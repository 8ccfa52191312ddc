# python -m sb3_control.tune; --help lists the options. Those of training apply to every trial.
defaults:
  - schema/config
  - schema/tune
  - _self_
  - algo: ddpg
  - env: reacher20
  - experiment: tuned
  - optional tuned: ../${experiment}/${algo}-${env} # names a file only when experiment=tuned
  - optional search: ${algo}

episodes: 10
stop_on_solve: false
console: quiet
wandb:
  mode: disabled
  video: false
