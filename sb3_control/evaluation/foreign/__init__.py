"""Policies that other code saved. These modules load torch."""
