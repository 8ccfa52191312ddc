"""Support for the user's Gymnasium wrappers on a ``Scene``. They never change a score."""
