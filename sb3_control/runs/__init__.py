"""Reading and writing of run directories. No other package knows their layout."""
