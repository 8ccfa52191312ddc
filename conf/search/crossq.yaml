algo:
  learning_rate: { low: 1.0e-4, high: 3.0e-3, log: true }
  gamma: { low: 0.85, high: 0.99 }
  batch_size: [128, 256]
  n_steps: [1, 2, 3]
  policy_delay: [1, 2, 3]
