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
      Train an agent. `python -m sb3_control` is the same command.

        sb3-control train algo=ddpg env=reacher20                     the Udacity course's Reacher
        sb3-control train algo=ppo env=CartPole-v1 env.num_agents=16  any Gymnasium env
        sb3-control train algo=ppo env=unity env.executable=PATH      a Unity build
        sb3-control train resume=outputs/RUN                          continue a run
        sb3-control train -m algo=ddpg,sac seed=1,2,3                 sweep over all combinations

      Common options:

        algo=NAME               ddpg, td3, sac, ppo, a2c, dqn, d4pg or poca; with sb3-contrib also
                                tqc, trpo, qrdqn or crossq
        env=NAME                reacher20, reacher1, crawler, pendulum, unity, a Gymnasium id, or MODULE:ID
        env.num_agents=N        number of parallel envs (n_envs in SB3)
        max_env_steps=N         stop after this many env steps (total_timesteps in SB3)
        episodes=N              stop after this many episodes; 1000 if neither limit is given
        env.solve_score=X       stop once the last 100 episodes average this score
        seed=N                  seed of the networks, the exploration and the env
        algo.learning_rate=X    like any argument of the SB3 class: algo.gamma, algo.batch_size, ...
        experiment=none         start from SB3's defaults instead of our recipe
        init_from=PATH          start from the weights of a run or of an SB3 zip
        eval.every=N            evaluate without exploration after every N episodes
        wandb.mode=disabled     do not log to Weights & Biases
        hydra.run.dir=DIR       where to write the run; by default a new directory in outputs/

      --cfg job prints every option with its value, and docs/options.md explains each.
      --config-dir DIR adds your own config files. --hydra-help lists Hydra's other flags.
      Other commands: enjoy, compare, diagnose, export, tune, learn and dashboard.
  hydra_logging: # Hydra's own lines only: other libraries log only warnings
    root:
      level: WARNING
    loggers:
      hydra: { level: INFO }
      hydra_plugins: { level: INFO }
