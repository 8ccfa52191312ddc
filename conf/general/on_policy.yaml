# @package _global_
normalize: { obs: true, reward: true }
algo:
  n_steps: null # follows the number of agents
  gamma: 0.98
  gae_lambda: 0.75
  normalize_advantage: true
  policy_kwargs:
    net_arch: [128, 128]
    log_std_init: -0.5
net: { activation: elu, norm: layer }
# Exploration keeps its direction at first, which finds rewards that lie far off.
# Where they lie near, that only topples the agent.
noise: { color: 2, color_steps: 20_000, color_until_paid: true }
optim:
  # A short horizon learns quickly, and a long one ends well: gamma goes to 0.999, and lambda to 0.94.
  gamma_schedule: { kind: linear, final: 0.05, steps: 600_000 }
  lambda_schedule: { kind: linear, final: 0.24, steps: 600_000 }
  schedule: { kind: exponential, final: 0.15, steps: 1_000_000 }
