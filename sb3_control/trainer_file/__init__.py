"""Support for the command line and the trainer file of ``mlagents-learn``."""
