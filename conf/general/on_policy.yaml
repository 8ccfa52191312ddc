# @package _global_
normalize: { obs: true, reward: true }
algo:
  n_steps: null # scales with the number of agents
  gamma: 0.99
  gae_lambda: null # depends on the type of action space
  normalize_advantage: null # true unless net.memory is set
  policy_kwargs:
    net_arch: [128, 128]
    log_std_init: -0.8
net: { activation: elu, norm: layer }
# Exploration noise is correlated in time at first, which finds distant rewards.
# It turns white once rewards are frequent, since it would then only topple the agent.
noise: { color: 2, color_steps: 20_000, color_until_paid: true }
optim:
  # A short horizon learns quickly, a long one scores higher: gamma rises to 0.9995, lambda to 0.98 or more.
  gamma_schedule: { kind: linear, final: 0.05, steps: 500_000 }
  lambda_schedule: { kind: linear, final: 0.05, steps: 300_000 }
  critic_lambda: 0.95 # with the actor's small lambda, Pendulum often ended worse than a random policy
  schedule: { kind: linear, final: 0.15, steps: 1_000_000 }
