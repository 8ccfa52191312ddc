defaults:
  - a2c
  - _self_

algo:
  n_steps: [16, 32, 64, 128]
  batch_size: [160, 320]
  n_epochs: { low: 3, high: 10, integer: true }
  clip_range: { low: 0.1, high: 0.4 }
