# @package _global_
defaults:
  - ddpg-pendulum
recipe: tuned/td3-pendulum
