algo:
  learning_rate: { low: 1.0e-4, high: 3.0e-3, log: true }
  gamma: { low: 0.85, high: 0.995 }
  batch_size: [64, 128, 256]
  n_steps: [1, 3, 5]
  target_update_interval: [100, 250, 1000, 4000]
  exploration_final_eps: { low: 0.005, high: 0.1, log: true }
