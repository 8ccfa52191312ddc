"""This package holds hyperparameter search: the space, the Optuna study and its winner."""
