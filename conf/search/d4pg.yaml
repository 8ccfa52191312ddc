defaults:
  - ddpg
