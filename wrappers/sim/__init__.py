"""Built-in simulators of the Reacher and Crawler envs."""
