# @package _global_
defaults:
  - ddpg-pendulum
