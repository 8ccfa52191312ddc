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


class CannotRender(SceneError):
    """A scene works, but cannot be drawn."""


class WorkerLost(SceneError):
    """A process that steps copies of the task has raised an error, or died."""


class IsVector(SceneError):
    """The task's function has given a vector env, which is no single copy."""

    def __init__(self, env: object, is_ours: bool) -> None:
        super().__init__("The task is a vector env, which has its own copies. So env.workers cannot step it.")
        self.env = env
        self.is_ours = is_ours

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return SceneError, (str(self),)
