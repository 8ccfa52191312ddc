algo:
  learning_rate: { low: 2.0e-4, high: 5.0e-3, log: true }
  gamma: { low: 0.85, high: 0.99 }
  gae_lambda: { low: 0.5, high: 0.97 }
  n_steps: [64, 128, 256]
  target_kl: { low: 0.005, high: 0.05, log: true }
  policy_kwargs:
    log_std_init: { low: -1.5, high: 0.0 }
