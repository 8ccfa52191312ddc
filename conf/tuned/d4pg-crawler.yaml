# @package _global_
defaults:
  - ddpg-crawler
recipe: tuned/d4pg-crawler
