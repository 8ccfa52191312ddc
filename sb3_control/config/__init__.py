"""Turn overrides and YAML files into a validated ``Config``."""
