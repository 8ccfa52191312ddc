"""Training of one run: planning, session setup and the training loop."""
