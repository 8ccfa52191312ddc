# Lets mypy find wrappers/ in a checkout. It is not installed.
from wrappers import *  # noqa: F403
