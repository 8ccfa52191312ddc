"""Plays a policy in a scene, step by step."""

import contextlib
from collections.abc import Callable, Iterator
from itertools import count, islice
from pathlib import Path

import numpy as np

from .. import wrappers
from ..config.schema import Config, Env
from ..config.tree import Tree
from ..errors import UserError
from ..scenes import open_scene
from ..scoring import Scoreboard
from .policies import saved_policy
from .policy import Policy
from .video import CLIP_BYTES, VIDEO_STEPS, Frame, recording

CLIP_FRAMES = 75


@contextlib.contextmanager
def stage(env: Env, policy: Policy, seed: int, pictures: bool) -> Iterator[wrappers.Scene]:
    """A scene whose wrappers are as the policy knew them, and stay so."""
    with open_scene(env, seed, pictures=pictures, apart=True) as scene:
        if policy.config and policy.config.env.wrappers == env.wrappers:
            wrappers.set_wrapper_state(scene, policy.wrapper_state)
            wrappers.freeze_wrappers(scene)
        yield scene


def play(scene: wrappers.Scene, policy: Policy, seed: int) -> Iterator[Scoreboard]:
    """Yield the scores after every step, without end."""
    _check_fit(policy, scene.layout)
    columns = scene.layout.columns_for(policy.layout or scene.layout)
    board = Scoreboard(scene.num_agents)
    guard = wrappers.FiniteGuard(scene.num_agents, *scene.observation_space.shape)
    try:
        obs = guard.reset(scene.reset(seed))
        for steps in count(scene.num_agents, scene.num_agents):
            step = scene.step(_actions(policy, obs.take(columns, axis=1), scene))
            step, invalid = guard.check(step, scene.lost(step))
            board.follow(scene, scene.scored(step, invalid), steps, 0.0)
            obs = step.obs
            yield board
    except FloatingPointError as error:
        raise UserError("The policy's actions are not finite.") from error


def _check_fit(policy: Policy, task: wrappers.Layout) -> None:
    policy.check_fit(task.observation_space.shape[0], task.action_size)
    own = policy.layout or task
    exact = task.masked and policy.takes_masks
    if own.branches != task.branches and (exact or not (own.branches and task.branches)):
        raise UserError(f"The policy gives actions of {own.acted}, but the env takes {task.acted}.")


def _actions(policy: Policy, obs: wrappers.Array, scene: wrappers.Scene) -> wrappers.Array:
    task, allowed = scene.layout, scene.allowed() if policy.takes_masks else None
    actions = np.asarray(policy.act(obs) if allowed is None else policy.act(obs, allowed))
    if actions.shape not in ((len(obs), *(task.acted.shape or ())), (len(obs), task.action_size)):
        raise UserError(f"The policy gives actions of shape {actions.shape} for observations of {obs.shape}.")
    return task.scene_actions(actions)


def picture(scene: wrappers.Scene, board: Scoreboard) -> Frame:
    """The scene with the live score."""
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
    """A few seconds of a saved policy. A player sends no pictures, so its task is shown on the simulator."""
    if config.env.id is None:
        return
    env = config.env.without_player().model_copy(update={"num_agents": min(config.env.num_agents or 1, 20)})
    policy = saved_policy(config, saved)
    with (
        stage(env, policy, config.seed, pictures=True) as scene,
        filming(scene, path, None) as film,
    ):
        for board in islice(play(scene, policy, config.seed), CLIP_FRAMES):
            film(board)
