"""``Evaluator`` plays the noise-free episodes of ``eval.every``."""

import logging
from collections.abc import Mapping
from statistics import fmean, pstdev

from .. import agents
from ..config.commands import Enjoy
from ..config.schema import Config
from ..diagnosis.reading import Reading
from ..errors import UserError
from ..evaluation.watch import Played, watch
from ..policy.loaders.run import saved_policy
from ..policy.policy import Policy
from ..runs.writer import RunWriter
from ..scoring import Episode
from ..wrappers import State
from .pending_rows import PendingRows
from .scores import Scorekeeper

log = logging.getLogger("sb3_control")


class Evaluator:
    """Each evaluation has a copy of the policy and a new scene, on one seed. So it has no state to lose."""

    def __init__(self, config: Config, run: RunWriter, scores: Scorekeeper) -> None:
        self.config = config
        self.scores = scores
        self.company: Mapping[str, Policy] = {}
        """These play the behaviours that learn beside this one."""
        self.rows = PendingRows(run.evaluation_table)

    def measure(self, row: Episode) -> None:
        settings = self.config.eval
        if not settings.every or row.episode % settings.every:
            return
        policy = agents.policy_state(self.scores.model)
        try:
            played = self._play(policy)
        except UserError as error:
            log.warning("The evaluation after episode %d failed: %s Training goes on.", row.episode, error)
            return
        best, mean = self.scores.best, fmean(each.score for each in played.episodes)
        if settings.choose_best and not (best and best.get("evaluated") and best["score"] >= mean):
            self.scores.best = {**policy, "score": mean, "settled": True, "evaluated": True}
        self.rows.add(row, {"mean": mean, "std": pstdev(played.returns), "returns": len(played.returns)})

    def _play(self, policy: State) -> Played:
        env = self.config.env.model_copy(update={"players": 1, "port": None, "headless": True})
        options = Enjoy(episodes=self.config.eval.episodes, seed=self.config.eval.seed, render=False)
        others = {name: other for name, other in self.company.items() if env.behavior not in (None, name)}
        return watch(env, saved_policy(self.config, policy), options, company=others)

    def report(self, episode: int) -> Reading:
        if not (figures := self.rows.write(episode)):
            return {}
        count = figures.get("returns", 0)
        std = f" (std {figures['std']:.2f} among {count} agents' returns)" if count > 1 else ""
        log.info("After episode %d, without noise: %.2f%s.", episode, figures["mean"], std)
        return {f"eval/{name}": figures[name] for name in ("mean", "std")}
