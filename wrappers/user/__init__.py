"""This package puts the user's Gymnasium wrappers on a scene. They never change a score."""
