"""This module holds the errors that course code may catch."""


class UnityException(Exception):
    pass


class UnityEnvironmentException(UnityException):
    """The scene cannot start, is closed, or lacks a reset parameter."""


class UnityActionException(UnityException):
    """A step came at the wrong time, or with the wrong actions."""


class UnityTimeOutException(UnityException):
    """The player did not connect."""
