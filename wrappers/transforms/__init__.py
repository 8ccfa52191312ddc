"""This package holds scenes that wrap another scene and change its steps."""
