"""This package runs one training: its plan, its session and its ending."""
