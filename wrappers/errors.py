"""These errors say why a scene cannot start or go on."""


class SceneError(Exception):
    """A scene cannot start or go on. The message is written for the user."""


class PlayerLost(SceneError):
    """The player exited, fell silent or sent nonsense. A fresh one may do better."""


class PlayerQuit(PlayerLost):
    """The player said goodbye."""


class EditorStopped(PlayerLost):
    """Stop was pressed in the Unity Editor."""


class NotRepeatable(SceneError):
    """A scene cannot get back to a saved state. It works again after a reset."""


class NoPictures(SceneError):
    """A scene works, but cannot be drawn."""
