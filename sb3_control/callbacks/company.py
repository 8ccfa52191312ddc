"""The behaviours of one run have these things in common."""

from collections.abc import Callable

from ..config.schema import Config
from ..policy.helpers import PolicyHelper
from ..policy.policy import Policy
from ..wrappers import Cast
from .lessons import Lessons
from .self_play import League


class Company:
    pause: Callable[[], bool] | None = None
    """Let the other behaviors run, and return whether the run is to stop."""

    def __init__(self, config: Config, cast: Cast) -> None:
        env = config.env
        self.config = config
        self.cast = cast
        self.league = League(cast)
        self.lessons = Lessons(env, cast) if env.lessons else None
        self.policies: dict[str, Policy] = {}
        """Each behaviour that learns has its latest policy here."""

    def join(self, name: str, policy: Policy) -> None:
        """The policy also plays those of its agents that find no row."""
        self.policies[name] = policy
        self.cast.stand_ins[name] = PolicyHelper(policy)
