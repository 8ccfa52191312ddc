# @package _global_
normalize: { obs: true, reward: true }
algo:
  n_steps: null # follows the number of agents
  gamma: 0.99
  gae_lambda: null # follows the kind of actions
  normalize_advantage: null # true without a memory
  policy_kwargs:
    net_arch: [128, 128]
    log_std_init: -0.8
net: { activation: elu, norm: layer }
# Exploration keeps its direction at first, which finds rewards that lie far off.
# Where they lie near, that only topples the agent.
noise: { color: 2, color_steps: 20_000, color_until_paid: true }
optim:
  # A short horizon learns quickly, and a long one ends well: gamma goes to 0.9995, and lambda to 0.98 or more.
  gamma_schedule: { kind: linear, final: 0.05, steps: 500_000 }
  lambda_schedule: { kind: linear, final: 0.05, steps: 300_000 }
  critic_lambda: 0.95 # with the actor's small lambda, Pendulum often ended worse than at random
  schedule: { kind: linear, final: 0.15, steps: 1_000_000 }
