"""From overrides and YAML files to a checked ``Config``. Dicts and ``DictConfig`` stop here."""
