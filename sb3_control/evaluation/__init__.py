"""This package plays policies, scores them and records videos. Nothing in it learns."""
