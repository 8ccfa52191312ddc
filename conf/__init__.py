"""Hydra configs, read as ``pkg://sb3_control.conf``."""
