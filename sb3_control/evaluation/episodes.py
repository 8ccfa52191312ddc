"""This module plays a policy in a scene, step by step."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice
from pathlib import Path
from statistics import fmean, pstdev
from typing import NamedTuple

import numpy as np

from .. import envs, wrappers
from ..config.commands import Enjoy
from ..config.env import Env
from ..config.fields import Tree
from ..config.schema import Config
from ..config.secrets import without_secrets
from ..errors import UserError
from ..policy.load import saved_policy
from ..policy.policy import Controller, Policy, scene_for
from ..scoring.episodes import (
    ENDLESS_EPISODE,
    LONG_EPISODE,
    Episode,
    format_no_episode_end,
    format_score,
    format_std,
)
from ..scoring.scoreboard import InfoStatistics, Scoreboard
from ..utils.terminal import say
from .video import CLIP_BYTES, VIDEO_STEPS, Frame, recording

# MERGED: This module plays a policy in a scene, step by step.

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
    board, infos, steps = Scoreboard(scene.num_agents), InfoStatistics(scene.num_agents), 0
    guard = wrappers.FiniteGuard(scene.num_agents, *scene.observation_space.shape)
    try:
        step = guard.start(scene.begin(seed))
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
    text = f"episode {len(board.episodes) + 1}    score {np.nan_to_num(board.sampler.returns).mean():.2f}"
    return wrappers.add_caption(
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
        scene_for(env, policy, config.seed, images=True) as scene,
        filming(scene, path, None) as film,
    ):
        for board in islice(play(scene, policy, config.seed), CLIP_FRAMES):
            film(board)


# MERGED: This module plays whole episodes of a policy, with a window or a video if wanted.

OnEpisode = Callable[[Episode], object]
FRESH_SEEDS = (1_000_003, 4_000_037, 5_000_011)


@dataclass(frozen=True)
class Evaluation:
    """These are the scores of a policy's episodes, each the mean over the agents, with their labels."""

    scores: list[float]
    backend: str
    features: str
    info: dict[str, float] = field(default_factory=dict)
    """These are the numbers in the task's ``info``, named as in training and averaged over the episodes."""
    returns: list[float] = field(default_factory=list)
    """The return of each single agent in those episodes."""

    @property
    def mean(self) -> float:
        return fmean(self.scores) if self.scores else float("nan")

    @property
    def std(self) -> float:
        """The standard deviation of ``returns``, as SB3's ``evaluate_policy`` gives it."""
        return pstdev(self.returns) if self.returns else float("nan")

    def __repr__(self) -> str:
        labels = f"backend: {self.backend}, features: {self.features}"
        mean = f"Mean {format_score(self.mean)} over {len(self.scores)} episode(s)"
        return f"{mean}{format_std(self.returns)} ({labels})."


class Played(NamedTuple):
    episodes: list[Episode]
    info: dict[str, float]
    returns: list[float]


def watch(
    env: Env,
    policy: Policy,
    options: Enjoy,
    on_episode: OnEpisode | None = None,
    other_policies: Mapping[str, Policy] | None = None,
    on_step: Callable[[wrappers.Step], None] = lambda _: None,
) -> Played:
    """Play until the episodes are done or the user closes the window or stops the Editor.

    :param other_policies: plays other behaviours, beside ``env.others``
    """
    from ..agents import checkpoint
    from ..policy.fixed import FixedNetwork, make_assignment

    if not (options.deterministic or policy.can_sample):
        raise UserError("deterministic=false needs a policy that draws its actions, as SAC and PPO do.")
    shown = options.render and wrappers.Window.available()
    if options.render and not shown:
        print("There is no display, so this evaluates without a window.")
    shown, seed = shown and env.backend != "Unity", _seed(policy, options)
    try:
        with (
            checkpoint.generators_kept(),
            checkpoint.torch_settings(1, seed),
            contextlib.ExitStack() as stack,
        ):
            assignment = make_assignment(env, seed, options.deterministic)
            for name, other in (other_policies or {}).items():
                assignment.fixed_policies[name] = FixedNetwork(other, options.deterministic)
            scene, shown = _open(stack, env, policy, seed, assignment, shown, filmed=bool(options.video))
            for name in assignment.teams:
                assignment.fallbacks[name] = FixedNetwork(policy, options.deterministic)
            boards = play(scene, policy, seed, options.deterministic, on_step)
            boards = boards if envs.time_limit(env) else _while_lives_end(boards)
            boards = chain([next(boards)], boards)  # A task can be drawn only once it has begun.
            return _play(scene, boards, options, shown and _can_show(scene), on_episode)
    except wrappers.SceneError as error:
        raise UserError(without_secrets(str(error), {"env": env.model_dump()})) from error


def _seed(policy: Policy, options: Enjoy) -> int:
    """A policy scores too well on the seed that chose it, so by default it gets another."""
    if options.seed is not None:
        return options.seed
    used = {policy.config.seed} if policy.config else set()
    if policy.config and policy.config.eval.choose_best:
        used.add(policy.config.eval.seed)
    return next(seed for seed in FRESH_SEEDS if seed not in used)


def _open(
    stack: contextlib.ExitStack,
    env: Env,
    policy: Policy,
    seed: int,
    assignment: wrappers.PolicyAssignment,
    shown: bool,
    filmed: bool,
) -> tuple[wrappers.Scene, bool]:
    """Return the scene, and whether it may still be shown."""
    try:
        return stack.enter_context(scene_for(env, policy, seed, shown or filmed, assignment)), shown
    except UserError as error:
        if filmed or not (shown and isinstance(error.__cause__, wrappers.CannotRender)):
            raise
        say(f"{error} So this evaluates without a window.")
    return stack.enter_context(scene_for(env, policy, seed, images=False)), False


def _can_show(scene: wrappers.Scene) -> bool:
    try:
        scene.render()
    except wrappers.CannotRender as error:
        say(f"{error} So this evaluates without a window.")
        return False
    return True


def _while_lives_end(boards: Iterator[Scoreboard]) -> Iterator[Scoreboard]:
    """Pass the boards on, and give up if a task with no known limit never ends an episode."""
    episodes = waited = 0
    for board in boards:
        episodes, waited = len(board.episodes), 0 if len(board.episodes) > episodes else waited + 1
        if waited == LONG_EPISODE:
            say(f"Warning: {format_no_episode_end(waited)}")
        if waited == ENDLESS_EPISODE:
            raise UserError(format_no_episode_end(waited))
        yield board


def _play(
    scene: wrappers.Scene,
    boards: Iterator[Scoreboard],
    options: Enjoy,
    shown: bool,
    on_episode: OnEpisode | None,
) -> Played:
    episodes: list[Episode] = []
    returns: list[float] = []
    info = wrappers.Statistics()
    with contextlib.ExitStack() as stack:
        window = stack.enter_context(contextlib.closing(wrappers.Window.from_scene(scene))) if shown else None
        film = stack.enter_context(filming(scene, options.video, options.video_steps))
        stack.enter_context(contextlib.suppress(wrappers.EditorStopped))
        for board in boards:
            film(board)
            if window and not window.follow(partial(picture, scene, board)):
                break
            for row in board.episodes[len(episodes) : options.episodes]:
                if on_episode:
                    on_episode(row)
                episodes.append(row)
                returns += board.returns
                for name, value in board.pop_info(row.episode).items():
                    info.add(name, value)
            if len(episodes) >= options.episodes:
                break
    return Played(episodes, info.take(), returns)
