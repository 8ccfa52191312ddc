"""This package holds comparisons of runs: grouping and statistics, tables, plots and the HTML page."""
