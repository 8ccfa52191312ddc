"""Measurements behind the docs' figures. Run each from the checkout as ``python -m benchmarks.NAME``."""
