"""This package says why a run does not learn: what is measured of it, and the rules that read those
figures.
"""
