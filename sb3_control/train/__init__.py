"""One training run: how it starts, the session itself, and how it ends."""
