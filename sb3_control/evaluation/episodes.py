"""This module plays a policy in a scene, step by step."""

import contextlib
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from .. import wrappers
from ..config.schema import Config
from ..config.tree import Tree
from ..errors import UserError
from ..policy.controller import Controller, scene_for
from ..policy.loaders.run import saved_policy
from ..policy.policy import Policy
from ..scoring import Scoreboard
from ..scoring.infos import InfoLedger
from .video import CLIP_BYTES, VIDEO_STEPS, Frame, recording

CLIP_FRAMES = 75


def play(
    scene: wrappers.Scene,
    policy: Policy,
    seed: int,
    deterministic: bool = True,
    on_step: Callable[[wrappers.Step], None] = lambda _: None,
) -> Iterator[Scoreboard]:
    """Yield the scores after every step, without end."""
    controller = Controller(policy, scene, deterministic)
    board, infos, steps = Scoreboard(scene.num_agents), InfoLedger(scene.num_agents), 0
    guard = wrappers.FiniteGuard(scene.num_agents, *scene.observation_space.shape)
    try:
        step = guard.start(scene.start(seed))
        while True:
            step = guard.check(scene.step(controller.act(step)))
            steps += step.transitions
            board.follow(step, steps, 0.0, infos.record(step.infos, step.done))
            on_step(step)
            yield board
    except FloatingPointError as error:
        raise UserError("The policy's actions are not finite.") from error


def picture(scene: wrappers.Scene, board: Scoreboard) -> Frame:
    """Return the scene with the live score."""
    text = f"episode {len(board.episodes) + 1}    score {np.nan_to_num(board.lives.returns).mean():.2f}"
    return wrappers.captioned(
        scene.render(), text + (f"    last {board.episodes[-1].score:.2f}" if board.episodes else "")
    )


@contextlib.contextmanager
def filming(
    scene: wrappers.Scene, video: str | Path | None, steps: int | None
) -> Iterator[Callable[[Scoreboard], None]]:
    """Yield a function that is called after each step. Without ``steps``, the file stays a small one."""
    if video is None:
        yield lambda _: None
        return
    left = steps or VIDEO_STEPS
    with recording(Path(video).expanduser(), scene.steps_per_second, None if steps else CLIP_BYTES) as add:

        def film(board: Scoreboard) -> None:
            nonlocal left
            left = left - 1 if left and add(picture(scene, board)) else 0

        yield film


def record_clip(config: Config, saved: Tree, path: Path) -> None:
    """Record a few seconds of a saved policy. A player sends no pictures, so the simulator stands in."""
    if config.env.id is None:
        return
    env = config.env.without_player().model_copy(update={"num_agents": min(config.env.num_agents or 1, 20)})
    policy = saved_policy(config, saved)
    with (
        scene_for(env, policy, config.seed, pictures=True) as scene,
        filming(scene, path, None) as film,
    ):
        for board in islice(play(scene, policy, config.seed), CLIP_FRAMES):
            film(board)
