"""Alias package for ``mlagents.envs``, the client's name in late 2018."""
