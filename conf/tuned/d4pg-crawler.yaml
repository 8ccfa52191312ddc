# @package _global_
defaults:
  - ddpg-crawler
