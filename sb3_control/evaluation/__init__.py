"""Evaluation of trained policies, and video recording."""
