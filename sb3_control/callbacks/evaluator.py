"""``eval.every``: noise-free episodes during training."""

import logging
from statistics import fmean, pstdev

from .. import agents
from ..config.commands import Enjoy
from ..diagnosis.reading import Reading
from ..errors import UserError
from ..evaluation.policies import saved_policy
from ..evaluation.watch import watch
from ..scoring import Episode
from ..wrappers import State
from .examiner import Examiner

log = logging.getLogger("sb3_control")


class Evaluator(Examiner):
    """Each evaluation has a copy of the policy and a new scene, on one seed. So it has no state to lose."""

    def _measure(self, row: Episode) -> Reading | None:
        settings = self.config.eval
        if not settings.every or row.episode % settings.every:
            return None
        policy = agents.policy_state(self.scores.model)
        try:
            scores = self._play(policy)
        except UserError as error:
            log.warning("The evaluation after episode %d failed: %s Training goes on.", row.episode, error)
            return None
        best, mean = self.scores.best, fmean(scores)
        if settings.choose_best and not (best and best.get("evaluated") and best["score"] >= mean):
            self.scores.choose({**policy, "score": mean, "settled": True, "evaluated": True})
        return {"mean": mean, "std": pstdev(scores)}

    def _play(self, policy: State) -> list[float]:
        env = self.config.env.model_copy(update={"players": 1, "port": None, "headless": True})
        options = Enjoy(episodes=self.config.eval.episodes, seed=self.config.eval.seed, render=False)
        return [row.score for row in watch(env, saved_policy(self.config, policy), options)]

    def report(self, episode: int) -> Reading:
        if not (figures := super().report(episode)):
            return {}
        log.info(
            "After episode %d, without noise: %.2f (std %.2f).", episode, figures["mean"], figures["std"]
        )
        return {f"eval/{name}": figures[name] for name in ("mean", "std")}
