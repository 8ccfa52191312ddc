"""Which episodes are scored, and when an env is solved."""
