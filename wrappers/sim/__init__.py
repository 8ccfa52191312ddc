"""This package holds the built-in simulators."""
