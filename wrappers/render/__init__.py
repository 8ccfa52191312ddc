"""This package draws the built-in scenes and shows pictures in a window."""
