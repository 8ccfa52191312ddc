"""A policy maps raw observations to a task's actions. This package loads and exports policies."""
