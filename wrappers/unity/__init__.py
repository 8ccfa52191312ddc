"""Real Unity players as scenes: finding and running a player, and its two protocols."""
