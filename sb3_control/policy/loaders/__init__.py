"""Each loader reads a policy from one kind of source."""
