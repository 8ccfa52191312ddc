"""The only code that knows a run directory: reading it, writing it, and its state files."""
