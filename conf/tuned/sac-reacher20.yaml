# @package _global_
defaults:
  - ddpg-reacher20
  - _self_

recipe: tuned/sac-reacher20
algo:
  gradient_steps: 1
  ent_coef: auto_0.01
optim:
  plateau: { score: 38.0, share: 0.04 }
noise:
  kind: none
