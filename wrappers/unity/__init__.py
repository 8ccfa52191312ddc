"""This package presents real Unity players as scenes. It finds and runs them, and speaks both protocols."""
