"""Running a policy in an env and scoring its episodes, optionally with a window or a video."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice
from pathlib import Path
from statistics import fmean, pstdev
from typing import NamedTuple

import numpy as np

from .. import wrappers
from ..config.commands import Enjoy
from ..config.env import Env
from ..config.fields import Tree
from ..config.schema import Config
from ..envs import as_user_errors, time_limit
from ..errors import UserError, plural
from ..policy.load import build_saved_policy
from ..policy.policy import Controller, Policy, open_scene_for
from ..scoring.episodes import (
    ENDLESS_EPISODE,
    LONG_EPISODE,
    Episode,
    format_conditions,
    format_no_episode_end,
    format_score,
    format_std,
)
from ..scoring.scoreboard import InfoStatistics, Scoreboard
from ..utils.terminal import say
from .video import CLIP_BYTES, VIDEO_STEPS, Frame, open_video

OnEpisode = Callable[[Episode], object]

CLIP_FRAMES = 75
FRESH_SEEDS = (1_000_003, 4_000_037, 5_000_011)
"""Default evaluation seeds. A run uses at most two seeds, so one of these is always unused."""


def play(
    scene: wrappers.Scene,
    policy: Policy,
    seed: int,
    deterministic: bool = True,
    on_step: Callable[[wrappers.Step], None] = lambda _: None,
) -> Iterator[Scoreboard]:
    """Step the env with the policy forever, and yield the scoreboard after each step."""
    controller = Controller(policy, scene, deterministic)
    board, infos, steps = Scoreboard(scene.num_agents), InfoStatistics(scene.num_agents), 0
    guard = wrappers.FiniteGuard(scene.num_agents, *scene.observation_space.shape)
    try:
        step = guard.start(scene.begin(seed))
        while True:
            if (count := scene.needed_agents) > scene.num_agents:
                for part in (scene, guard, controller):
                    part.resize(count)
                step = step.padded(count)
            step = guard.check(scene.step(controller.act(step)))
            steps += step.transitions
            board.follow(step, steps, 0.0, infos.record(step.infos, step.done))
            on_step(step)
            yield board
    except FloatingPointError as error:
        raise UserError("The policy's actions are not finite.") from error


def render_frame(scene: wrappers.Scene, board: Scoreboard) -> Frame:
    """Render the env, with the current score as a caption."""
    text = f"episode {len(board.episodes) + 1}    score {np.nan_to_num(board.sampler.returns).mean():.2f}"
    if board.episodes:
        text += f"    last {board.episodes[-1].score:.2f}"
    return wrappers.add_caption(scene.render(), text)


@contextlib.contextmanager
def record_steps(
    scene: wrappers.Scene, video: str | Path | None, steps: int | None = None
) -> Iterator[Callable[[Scoreboard], None]]:
    """Yield a function to call after each step, which adds a frame to ``video`` if that is given.

    :param steps: number of steps to record; by default up to ``VIDEO_STEPS`` and ``CLIP_BYTES``
    """
    if video is None:
        yield lambda _: None
        return
    remaining = steps or VIDEO_STEPS
    max_bytes = math.inf if steps else CLIP_BYTES
    with open_video(Path(video).expanduser(), scene.steps_per_second, max_bytes) as add:

        def record(board: Scoreboard) -> None:
            nonlocal remaining
            remaining = remaining - 1 if remaining and add(render_frame(scene, board)) else 0

        yield record


def record_clip(config: Config, saved: Tree, path: Path) -> None:
    """Record a few seconds of a saved policy. Unity players send no frames, so the simulator is used."""
    if config.env.id is None:
        return
    env = config.env.without_player().model_copy(update={"num_agents": min(config.env.num_agents or 1, 20)})
    policy = build_saved_policy(config, saved)
    with open_scene_for(env, policy, config.seed, images=True) as scene, record_steps(scene, path) as record:
        for board in islice(play(scene, policy, config.seed), CLIP_FRAMES):
            record(board)


@dataclass(frozen=True)
class Evaluation:
    """The result of :func:`sb3_control.evaluate`, with the ``mean`` score and the ``std`` of the returns.

    :param scores: the score of each episode, which is the mean of one return per agent
    :param backend: what simulated the env, such as ``"built-in"``, ``"gymnasium"`` or ``"Unity"``
    :param features: the observation features that the policy uses
    :param info: the numbers in the env's ``info``, named as in training and averaged over the episodes
    :param returns: the returns of the individual agents in those episodes

    Example:
        >>> from sb3_control import evaluate
        >>> result = evaluate(lambda obs: 0 * obs[:, :1], "env=Pendulum-v1", "env.num_agents=3", episodes=2)
        >>> len(result.scores), len(result.returns)
        (2, 6)
        >>> result.mean < 0 < result.std
        True
    """

    scores: list[float]
    backend: str
    features: str
    info: dict[str, float] = field(default_factory=dict)
    returns: list[float] = field(default_factory=list)

    @property
    def mean(self) -> float:
        """The mean of ``scores``, or NaN if no episode ended."""
        return fmean(self.scores) if self.scores else float("nan")

    @property
    def std(self) -> float:
        """The standard deviation of ``returns``, as in SB3's ``evaluate_policy``."""
        return pstdev(self.returns) if self.returns else float("nan")

    def __repr__(self) -> str:
        mean = f"Mean {format_score(self.mean)} over {plural(len(self.scores), 'episode')}"
        return f"{mean}{format_std(self.returns)}, {format_conditions(self.backend, self.features)}."


class EpisodeResults(NamedTuple):
    """Finished episodes, their mean ``info`` values, and the returns of the individual agents."""

    episodes: list[Episode]
    info: dict[str, float]
    returns: list[float]


def play_episodes(
    env: Env,
    policy: Policy,
    options: Enjoy,
    on_episode: OnEpisode | None = None,
    other_policies: Mapping[str, Policy] | None = None,
    on_step: Callable[[wrappers.Step], None] = lambda _: None,
) -> EpisodeResults:
    """Play ``options.episodes`` episodes, or until the user closes the window or stops the Unity Editor.

    The global random generators are left unchanged.

    :param other_policies: fixed policies for other behaviors by name, in addition to ``env.others``
    """
    from ..agents.checkpoint import preserve_rng, torch_settings
    from ..policy.fixed import FixedNetwork, make_assignment

    if not (options.deterministic or policy.can_sample):
        raise UserError("deterministic=false needs a policy that draws its actions, as SAC and PPO do.")
    show = options.render and wrappers.Window.available()
    if options.render and not show:
        print("There is no display, so this evaluates without a window.")
    show = show and env.backend != "Unity"  # A player has its own window.
    seed = _choose_seed(policy, options)
    with as_user_errors(env), preserve_rng(), torch_settings(1, seed), contextlib.ExitStack() as stack:
        assignment = make_assignment(env, seed, options.deterministic)
        for name, other in (other_policies or {}).items():
            assignment.fixed_policies[name] = FixedNetwork(other, options.deterministic)

        images = show or bool(options.video)
        try:
            scene = stack.enter_context(open_scene_for(env, policy, seed, images, assignment))
        except UserError as error:
            if options.video or not (show and isinstance(error.__cause__, wrappers.CannotRender)):
                raise
            say(f"{error} So this evaluates without a window.")
            scene, show = stack.enter_context(open_scene_for(env, policy, seed, images=False)), False

        boards = play(scene, policy, seed, options.deterministic, on_step)
        boards = boards if time_limit(env) else _check_episodes_end(boards)
        boards = chain([next(boards)], boards)  # An env can be rendered only after its reset.
        return _collect_episodes(scene, boards, options, show and _can_render(scene), on_episode)


def _choose_seed(policy: Policy, options: Enjoy) -> int:
    """Return the given seed, or an unused one. Scores on the seed that selected a policy are biased."""
    if options.seed is not None:
        return options.seed
    used = {policy.config.seed} if policy.config else set()
    if policy.config and policy.config.eval.choose_best:
        used.add(policy.config.eval.seed)
    return next(seed for seed in FRESH_SEEDS if seed not in used)


def _can_render(scene: wrappers.Scene) -> bool:
    try:
        scene.render()
    except wrappers.CannotRender as error:
        say(f"{error} So this evaluates without a window.")
        return False
    return True


def _check_episodes_end(boards: Iterator[Scoreboard]) -> Iterator[Scoreboard]:
    """Pass the scoreboards through. Warn, and later fail, if no episode ends for a long time."""
    episodes = waited = 0
    for board in boards:
        waited = 0 if len(board.episodes) > episodes else waited + 1
        episodes = len(board.episodes)
        if waited == LONG_EPISODE:
            say(f"Warning: {format_no_episode_end(waited)}")
        if waited == ENDLESS_EPISODE:
            raise UserError(format_no_episode_end(waited))
        yield board


def _collect_episodes(
    scene: wrappers.Scene,
    boards: Iterator[Scoreboard],
    options: Enjoy,
    show: bool,
    on_episode: OnEpisode | None,
) -> EpisodeResults:
    """Consume ``boards`` until enough episodes have ended, while updating the window and the video."""
    episodes: list[Episode] = []
    returns: list[float] = []
    info = wrappers.Statistics()
    with contextlib.ExitStack() as stack:
        window = stack.enter_context(contextlib.closing(wrappers.Window.from_scene(scene))) if show else None
        record = stack.enter_context(record_steps(scene, options.video, options.video_steps))
        stack.enter_context(contextlib.suppress(wrappers.EditorStopped))
        for board in boards:
            record(board)
            if window and not window.follow(partial(render_frame, scene, board)):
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
    return EpisodeResults(episodes, info.take(), returns)
