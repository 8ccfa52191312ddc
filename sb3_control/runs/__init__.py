"""Only this package knows a run directory. It reads and writes its files."""
