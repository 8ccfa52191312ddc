"""In late 2018, the client was ``mlagents.envs``."""
