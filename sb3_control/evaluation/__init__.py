"""Policies from any source; playing, recording and exporting them. Nothing here learns."""
