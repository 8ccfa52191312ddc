"""Vector envs backed by Unity players: finding and running a player, and both of its protocols."""
