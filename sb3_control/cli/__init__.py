"""This package holds all that knows a command line and Hydra's launchers."""
