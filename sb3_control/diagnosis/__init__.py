"""Diagnosis of runs that do not learn: the metrics, and the rules that check them."""
