"""Hyperparameter search: the space, the Optuna study and its winner."""
