"""Command-line parsing and Hydra's launchers."""
