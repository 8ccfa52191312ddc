"""Whole episodes of a policy, with a window or a video if wanted."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean, pstdev

from .. import scenes, wrappers
from ..config.commands import Enjoy
from ..config.schema import Env
from ..errors import UserError
from ..scoring import ENDLESS_LIFE, LONG_LIFE, Episode, Scoreboard, no_end_yet
from ..terminal import say
from .episodes import filming, picture, play, stage
from .policy import Policy

OnEpisode = Callable[[Episode], object]


@dataclass(frozen=True)
class Evaluation:
    """The scores of a policy's episodes, each the mean over the agents, with the labels of any result."""

    scores: list[float]
    backend: str
    features: str

    @property
    def mean(self) -> float:
        return fmean(self.scores) if self.scores else float("nan")

    @property
    def std(self) -> float:
        return pstdev(self.scores) if self.scores else float("nan")

    def __repr__(self) -> str:
        labels = f"backend: {self.backend}, features: {self.features}"
        return f"Mean {self.mean:.2f}, std {self.std:.2f} over {len(self.scores)} episode(s) ({labels})."


def watch(env: Env, policy: Policy, options: Enjoy, on_episode: OnEpisode | None = None) -> list[Episode]:
    """Play until the episodes are done or the user closes the window."""
    from ..agents import process

    if not options.deterministic and policy.sample:
        policy = replace(policy, act=policy.sample)
    shown = options.render and wrappers.Window.available()
    if options.render and not shown:
        print("There is no display, so this evaluates without a window.")
        env = env.model_copy(update={"headless": True, "time_scale": None}) if env.backend == "Unity" else env
    try:
        with process.generators_kept():
            shown = shown and env.backend != "Unity" and _can_show(env)
            with (
                process.torch_settings(1, options.seed),
                stage(env, policy, options.seed, pictures=shown or bool(options.video)) as scene,
            ):
                boards = play(scene, policy, options.seed)
                boards = boards if scenes.life_steps(env) else _while_lives_end(boards)
                return _play(scene, boards, options, shown, on_episode)
    except wrappers.SceneError as error:
        raise UserError(str(error)) from error


def _can_show(env: Env) -> bool:
    if reason := scenes.why_no_pictures(env):
        say(f"{reason} So this evaluates without a window.")
    return not reason


def _while_lives_end(boards: Iterator[Scoreboard]) -> Iterator[Scoreboard]:
    """For a task with no known limit, whose episode may never come."""
    episodes = waited = 0
    for board in boards:
        episodes, waited = len(board.episodes), 0 if len(board.episodes) > episodes else waited + 1
        if waited == LONG_LIFE:
            say(f"Warning: {no_end_yet(waited)}")
        if waited == ENDLESS_LIFE:
            raise UserError(no_end_yet(waited))
        yield board


def _play(
    scene: wrappers.Scene,
    boards: Iterator[Scoreboard],
    options: Enjoy,
    shown: bool,
    on_episode: OnEpisode | None,
) -> list[Episode]:
    episodes: list[Episode] = []
    with contextlib.ExitStack() as stack:
        window = stack.enter_context(contextlib.closing(wrappers.Window.onto(scene))) if shown else None
        film = stack.enter_context(filming(scene, options.video, options.video_steps))
        for board in boards:
            film(board)
            if window and not window.follow(partial(picture, scene, board)):
                break
            for row in board.episodes[len(episodes) : options.episodes]:
                if on_episode:
                    on_episode(row)
                episodes.append(row)
            if len(episodes) >= options.episodes:
                break
    return episodes
