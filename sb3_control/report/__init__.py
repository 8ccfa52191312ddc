"""Comparison of runs: grouping, statistics, tables, plots and the HTML report."""
