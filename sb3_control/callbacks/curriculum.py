"""This module says when a curriculum moves on."""

import logging
import math
from collections import defaultdict, deque
from collections.abc import Sequence
from statistics import fmean

from .. import wrappers
from ..config.env import Env, Lesson, Stage
from ..errors import UserError
from ..scoring.episodes import reaches
from ..scoring.scoreboard import Scoreboard, Totals
from ..utils.terminal import NOTICE
from ..wrappers import PolicyAssignment, Scene, State, Step

log = logging.getLogger("sb3_control")


# MERGED: This module says when a curriculum moves on.


class Curriculum:
    """A stage ends with the first episode after which its recent lives average its ``until``."""

    def __init__(self, stages: Sequence[Stage], scene: wrappers.Scene, board: Scoreboard) -> None:
        self._goals = [stage.until for stage in stages if stage.until is not None]
        self._board = board
        self._scene = next(
            (each for each in wrappers.layers(scene) if isinstance(each, wrappers.CurriculumStages)), None
        )
        self.set_state([])

    def review(self) -> bool:
        """Return whether the next stage begins after the latest episode."""
        board, stage = self._board, len(self._ends)
        if not (
            self._scene
            and self._is_easier
            and board.is_settled
            and reaches(board.recent_mean or 0, self._goals[stage])
        ):
            return False
        self.set_state([*self._ends, len(board.episodes)])
        board.on_env_change()
        values = ", ".join(f"{name}={value}" for name, value in self._scene.stages[stage + 1].items())
        log.info(
            "Stage %d of %d begins with episode %d: %s.",
            stage + 2,
            len(self._goals) + 1,
            self._ends[-1] + 1,
            values,
        )
        return True

    @property
    def _is_easier(self) -> bool:
        return len(self._ends) < len(self._goals)

    def figures(self, episode: int) -> dict[str, float]:
        return {"curriculum/stage": 1 + sum(end < episode for end in self._ends)} if self._scene else {}

    def get_state(self) -> list[int]:
        """Return the last episode of each stage that has ended."""
        return self._ends

    def set_state(self, state: list[int]) -> None:
        self._ends = state
        if self._scene:
            self._scene.wanted = len(state)
            self._board.curriculum_episodes = math.inf if self._is_easier else max(state, default=0)


# MERGED: Each of a player's parameters goes through its own lessons, by ML-Agents' rules.


class Lessons:
    """The behaviours of one run share this. The lives under way go on, unless a lesson asks for a reset."""

    def __init__(self, env: Env, assignment: PolicyAssignment) -> None:
        self._env = env
        self._cast = assignment
        self.numbers = dict.fromkeys(env.lessons, 0)
        self._sent: dict[str, int] | None = None
        self._smoothed = dict.fromkeys(env.lessons, 0.0)
        self._totals = defaultdict[str, Totals](lambda: Totals(env.group_reward))
        self._lives: defaultdict[str, deque[float]] = defaultdict(deque)

    @property
    def are_over(self) -> bool:
        return all(number == len(self._env.lessons[name]) - 1 for name, number in self.numbers.items())

    def send(self, scene: Scene) -> None:
        if self._sent != self.numbers:
            self._sent = dict(self.numbers)
            now = {name: self._env.lessons[name][number].parameter for name, number in self.numbers.items()}
            scene.configure({**self._env.stages[-1], **now})

    def record(self, behavior: str, scene: Scene, step: Step, env_steps: int) -> None:
        ended = [total.own for total in self._totals[behavior].record(step)]
        lives = self._lives[behavior]
        lives.extend(ended)
        own = [
            lesson
            for lessons in self._env.lessons.values()
            for lesson in lessons
            if _judges(lesson, behavior)
        ]
        while len(lives) > max([1, *(lesson.min_lesson_length for lesson in own)]):
            lives.popleft()
        passed = [name for name in self.numbers if self._has_passed(name, behavior, bool(ended), env_steps)]
        for name in passed:
            self._advance(name)
        if passed:
            self._lives.clear()
            self.send(scene)

    def _has_passed(self, name: str, behavior: str, has_news: bool, env_steps: int) -> bool:
        lessons, lives = self._env.lessons[name], self._lives[behavior]
        lesson = lessons[self.numbers[name]]
        if lesson is lessons[-1] or not _judges(lesson, behavior) or len(lives) < lesson.min_lesson_length:
            return False
        if lesson.measure == "env_steps":
            return env_steps > lesson.threshold
        if not has_news:
            return False
        measure = fmean(lives)
        if lesson.signal_smoothing:
            measure = self._smoothed[name] = 0.25 * self._smoothed[name] + 0.75 * measure
        return measure > lesson.threshold

    def _advance(self, name: str) -> None:
        lessons = self._env.lessons[name]
        if lessons[self.numbers[name]].require_reset:
            self._cast.resets += 1
        self.numbers[name] += 1
        self.announce(name)

    def announce(self, name: str) -> None:
        log.log(NOTICE, self._env.lessons[name][self.numbers[name]].described(name, self.numbers[name]))

    def check_behaviors(self, names: list[str]) -> None:
        for name, lessons in self._env.lessons.items():
            for lesson in lessons[:-1]:
                if not any(_judges(lesson, behavior) for behavior in names):
                    raise UserError(
                        f"A lesson of {name} waits for the behavior {lesson.behavior}, "
                        f"but those that learn are: {', '.join(names)}."
                    )

    def figures(self) -> dict[str, float]:
        return {f"lesson/{name}": number for name, number in self.numbers.items()}

    def set_state(self, numbers: State) -> None:
        for name, lessons in self._env.lessons.items():
            self.numbers[name] = min(numbers.get(name, 0), len(lessons) - 1)


def _judges(lesson: Lesson, behavior: str) -> bool:
    return lesson.behavior in (None, behavior.partition("?")[0])
