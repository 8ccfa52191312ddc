# -m hydra/launcher=slurm: a Slurm array. Needs the extra "slurm". Set hydra.launcher.partition if you must.
defaults:
  - submitit_slurm

name: sb3_control
cpus_per_task: 1
mem_gb: 4
timeout_min: 240
signal_delay_s: 120 # the warning before the time limit: enough for a checkpoint
max_num_timeout: 20 # how often a job that runs out of time is requeued
additional_parameters:
  requeue: true
