"""Measurements behind the docs' numbers. Run each from the checkout as ``python -m benchmarks.NAME``."""
