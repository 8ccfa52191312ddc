# @package _global_
defaults:
  - ddpg-reacher20
  - _self_

recipe: tuned/td3-reacher20
algo:
  gradient_steps: 1
  target_policy_noise: 0.1
  policy_kwargs:
    net_arch: [128, 128]
optim:
  plateau: { score: 38.0, share: 0.04 }
