"""Trackers that report a run's progress: the console and its log, a plot, TensorBoard and W&B."""
