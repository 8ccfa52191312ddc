"""This package runs copies of any Gymnasium task as a scene."""
