# @package _global_
defaults:
  - ddpg-pendulum
recipe: tuned/d4pg-pendulum
