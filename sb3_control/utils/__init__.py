"""Files, terminal output and signals."""
