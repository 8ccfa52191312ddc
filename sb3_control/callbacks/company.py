"""The behaviours of one run have these things in common."""

from ..config.env import Env
from ..policy.helpers import PolicyHelper
from ..policy.policy import Policy
from ..wrappers import Cast
from .lessons import Lessons
from .self_play import League


class Company:
    def __init__(self, env: Env, cast: Cast) -> None:
        self.cast = cast
        self.league = League(cast)
        self.lessons = Lessons(env, cast) if env.lessons else None
        self.policies: dict[str, Policy] = {}
        """Each behaviour that learns has its latest policy here."""

    def join(self, name: str, policy: Policy) -> None:
        """The policy also plays those of its agents that find no row."""
        self.policies[name] = policy
        self.cast.stand_ins[name] = PolicyHelper(policy)
