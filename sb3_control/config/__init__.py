"""This package turns overrides and YAML files into a checked ``Config``."""
