"""Each exporter writes a policy in one file format."""
