"""This module says what a random policy scores."""

import copy
from itertools import count
from statistics import fmean, pstdev

import numpy as np

from ..agents.process import generators_kept
from ..config.env import Env
from ..evaluation.episodes import play
from ..policy.policy import Policy
from ..scenes import open_scene
from .history import FEWEST_LIVES
from .reading import Reading

LIVES, MOST_STEPS, SEED = 20, 4000, 2_000_003


def try_at_random(env: Env) -> list[float]:
    """Return the returns of some lives, on a scene of their own."""
    alone = {"num_agents": LIVES if env.task else 1, "wrappers": [], "frame_stack": 1, "workers": 1}
    with generators_kept(), open_scene(env.without_player().model_copy(update=alone), SEED) as scene:
        space, rng = copy.deepcopy(scene.agent_spec.acted), np.random.default_rng(SEED)
        space.seed(SEED)
        if env.task:
            policy = Policy.of_function(
                lambda obs: rng.uniform(-1, 1, (len(obs), scene.agent_spec.action_size))
            )
        else:
            policy = Policy.of_function(lambda _: np.array([space.sample()]))
        for steps, board in zip(count(1), play(scene, policy, SEED)):
            if len(board.episodes) * scene.num_agents >= LIVES or steps == MOST_STEPS:
                break
    return list(board.recent) if env.task else [row.score for row in board.episodes]


def of_lives(returns: list[float]) -> Reading:
    if len(returns) < FEWEST_LIVES:
        return {}
    return {"score/random": fmean(returns), "score/random_spread": pstdev(returns)}
