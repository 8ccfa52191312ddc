# General recipes of earlier releases, with which their sweeps and studies continue.

# Releases without net.scale_actions: the values that differ from SB3's defaults.
first:
  ppo:
    <<: &normalized
      normalize.obs: true
      normalize.reward: true
      algo.n_steps: null
      algo.batch_size: 128
      algo.policy_kwargs.net_arch: [128, 128]
    algo.learning_rate: 7.0e-4
    algo.n_epochs: 5
    algo.policy_kwargs.log_std_init: -0.7
    net.activation: elu
  ddpg: &first_ddpg
    <<: *normalized
    normalize.return_spread: 10
    algo.learning_rate: 1.0e-3
    algo.tau: 0.05
    algo.learning_starts: null
    algo.train_freq: null
    algo.gradient_steps: null
    net.norm: layer
    noise.sigma: 0.2
  d4pg: *first_ddpg
  td3: { <<: *first_ddpg, algo.target_policy_noise: 0.1 }
  sac: { <<: *first_ddpg, algo.ent_coef: auto_0.1 }

# Later releases without replay.recency: the values that differ from today's recipes.
second:
  ddpg: &second_ddpg
    algo.tau: 0.05
    algo.learning_starts: null
    optim.steps_per_update: null
    optim.saturation_penalty: 0
    optim.schedule.kind: constant
    optim.schedule.final: 0.1
    optim.schedule.steps: 1_000_000
    optim.update_schedule.kind: constant
    optim.update_schedule.final: 0.1
    optim.update_schedule.steps: 1_000_000
    optim.gamma_schedule.kind: constant
    optim.gamma_schedule.final: 0.1
    optim.gamma_schedule.steps: 1_000_000
    replay.recency: 0
    replay.optimistic: false
  d4pg: *second_ddpg
  td3: { <<: *second_ddpg, algo.target_policy_noise: 0.1, noise.sigma: 0.2 }
  tqc: *second_ddpg
  sac: { <<: *second_ddpg, algo.policy_delay: null, algo.target_entropy: auto }
  a2c:
    algo.gamma: 0.99
    algo.gae_lambda: null
    algo.policy_kwargs.log_std_init: -0.8
    algo.ent_coef: 0
    algo.use_rms_prop: false
    algo.normalize_advantage: null
    optim.rollout_size: 128
    optim.gamma_schedule.kind: linear
    optim.schedule.final: 0.15
    optim.schedule.steps: 1_000_000
