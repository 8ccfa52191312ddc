"""All that knows a command line and Hydra's launchers."""
