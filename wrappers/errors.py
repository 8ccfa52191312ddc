"""Errors raised when an env cannot start or continue."""


class SceneError(Exception):
    """Error raised when an env cannot start or continue. The message is written for the user.

    Example:
        >>> from sb3_control.wrappers import GymScene, SceneError
        >>> try:
        ...     GymScene("Pendulm-v1")
        ... except SceneError as error:
        ...     print(error)
        Environment `Pendulm` doesn't exist. Did you mean: `Pendulum`? ...
    """


class PlayerLost(SceneError):
    """The player exited, timed out or sent invalid data. Restarting it may help."""


class PlayerQuit(PlayerLost):
    """The player announced that it is shutting down."""


class EditorStopped(PlayerLost):
    """Stop was pressed in the Unity Editor."""


class NotRepeatable(SceneError):
    """The env cannot reproduce a saved state. It works again after a reset."""


class CannotRender(SceneError):
    """The env works, but cannot be rendered."""


class WorkerLost(SceneError):
    """A worker process raised an error or died."""


class IsVector(SceneError):
    """The user's env factory returned a vector env instead of a single env.

    :param env: the vector env
    :param is_ours: whether it was created for us, so that we must close it
    """

    def __init__(self, env: object, is_ours: bool) -> None:
        super().__init__("The env is already a vector env, so env.workers cannot step it.")
        self.env = env
        self.is_ours = is_ours

    def __reduce__(self) -> tuple[type, tuple[str]]:
        # The env cannot leave a worker process, so only the message is pickled.
        return SceneError, (str(self),)
