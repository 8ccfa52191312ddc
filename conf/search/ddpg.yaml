algo:
  learning_rate: { low: 1.0e-4, high: 3.0e-3, log: true }
  gamma: { low: 0.85, high: 0.99 }
  tau: { low: 0.005, high: 0.2, log: true }
  batch_size: [128, 256]
  n_steps: [1, 2, 3]
optim:
  critic_learning_rate: { low: 3.0e-4, high: 5.0e-3, log: true }
noise:
  sigma: { low: 0.1, high: 0.6 }
