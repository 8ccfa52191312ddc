# python -m sb3_control. Later entries win, and the command line wins over all.
defaults:
  - schema: config # every option's default: see docs/options.md, or run with --cfg job
  - _self_
  - algo: ddpg
  - optional general: ${sb3_control.general_recipe:${experiment},${algo},${env}} # unless there is a tuned file
  - env: reacher20
  - experiment: tuned
  - optional tuned: ../${experiment}/${algo}-${env} # found only if experiment=tuned
  - override hydra/job_logging: none

recipe: defaults # a tuned or general file puts its own name here

hydra:
  output_subdir: null
  job:
    chdir: false
  run:
    dir: outputs/${now:%Y-%m-%d_%H-%M-%S-%f}_${hydra.runtime.choices.algo}_${hydra.runtime.choices.env}
  sweep:
    dir: outputs/${now:%Y-%m-%d_%H-%M-%S-%f}_sweep
    subdir: ${sb3_control.job_name:${hydra.job.override_dirname}}
  help:
    template: |
      Train an agent.

        python -m sb3_control algo=ddpg env=reacher20 [OPTION=VALUE ...]
        python -m sb3_control -m algo=ddpg,ppo seed=1,2
        python -m sb3_control resume=DIR

      Other commands: sb3_control.enjoy, .diagnose, .compare, .export, .tune, .dashboard. Hydra's flags: --hydra-help.

      Groups, chosen as GROUP=NAME:

      $APP_CONFIG_GROUPS
      Options with these choices (docs/options.md explains each):

      $CONFIG
  hydra_logging: # Hydra's own lines only: other libraries log only warnings
    root:
      level: WARNING
    loggers:
      hydra: { level: INFO }
      hydra_plugins: { level: INFO }
