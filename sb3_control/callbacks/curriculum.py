"""This module says when a curriculum moves on."""

import math
from collections import defaultdict, deque
from collections.abc import Sequence
from statistics import fmean

from .. import wrappers
from ..config.env import Env, Lesson, Stage
from ..errors import UserError
from ..scoring.episodes import reaches
from ..scoring.scoreboard import EpisodeTotals
from ..utils.terminal import NOTICE, log
from ..wrappers import PolicyAssignment, Scene, State, Step
from .scores import Scorekeeper

# MERGED: This module says when a curriculum moves on.


class Curriculum:
    """Stages of ``env.curriculum``. Each ends once the recent mean reaches its ``until``."""

    def __init__(self, stages: Sequence[Stage], scores: Scorekeeper) -> None:
        self._goals = [stage.until for stage in stages if stage.until is not None]
        self._scores = scores
        layers = wrappers.layers(scores.env.scene)
        self._scene = next(layer for layer in layers if isinstance(layer, wrappers.CurriculumStages))
        self.set_state([])

    def on_episode_end(self) -> None:
        board, stage = self._scores.board, len(self._ends)
        if stage >= len(self._goals) or not board.is_recent_full:
            return
        if reaches(board.recent_mean or 0, self._goals[stage]):
            self.set_state([*self._ends, len(board.episodes)])
            self._scores.on_env_change()
            values = ", ".join(f"{name}={value}" for name, value in self._scene.stages[stage + 1].items())
            count, episode = len(self._goals) + 1, len(board.episodes) + 1
            log.info("Stage %d of %d begins with episode %d: %s.", stage + 2, count, episode, values)

    def metrics(self, episode: int) -> dict[str, float]:
        return {"curriculum/stage": 1 + sum(end < episode for end in self._ends)}

    def get_state(self) -> list[int]:
        """Return the last episode of each stage that has ended."""
        return self._ends

    def set_state(self, state: list[int]) -> None:
        self._ends = state
        self._scene.wanted = len(state)
        is_last = len(state) == len(self._goals)
        self._scores.board.curriculum_episodes = max(state, default=0) if is_last else math.inf


# MERGED: Each of a player's parameters goes through its own lessons, by ML-Agents' rules.


class Lessons:
    """The behaviours of one run share this. The lives under way go on, unless a lesson asks for a reset."""

    def __init__(self, env: Env, assignment: PolicyAssignment) -> None:
        self._env = env
        self._cast = assignment
        self.numbers = dict.fromkeys(env.lessons, 0)
        self._sent: dict[str, int] | None = None
        self._smoothed = dict.fromkeys(env.lessons, 0.0)
        self._totals = defaultdict[str, EpisodeTotals](lambda: EpisodeTotals(env.group_reward))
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
        all_lessons = [lesson for lessons in self._env.lessons.values() for lesson in lessons]
        lengths = [lesson.min_lesson_length for lesson in all_lessons if _judges(lesson, behavior)]
        while len(lives) > max([1, *lengths]):
            lives.popleft()
        passed = [name for name in self.numbers if self._has_passed(name, behavior, bool(ended), env_steps)]
        for name in passed:
            if self._env.lessons[name][self.numbers[name]].require_reset:
                self._cast.resets += 1
            self.numbers[name] += 1
            self.announce(name)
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

    def set_state(self, numbers: State) -> None:
        for name, lessons in self._env.lessons.items():
            self.numbers[name] = min(numbers.get(name, 0), len(lessons) - 1)


def _judges(lesson: Lesson, behavior: str) -> bool:
    return lesson.behavior in (None, behavior.partition("?")[0])


class LessonFollower:
    """One behavior's view of the shared lessons. Only the last lessons can be solved, as in a curriculum."""

    def __init__(self, lessons: Lessons, behavior: str, scores: Scorekeeper, saved: State | None) -> None:
        """``saved`` is the state of a resumed run's scores."""
        self.lessons = lessons
        self._behavior = behavior
        self._scores = scores
        self._numbers: dict[str, int] | None = None
        if saved:
            before_last = min(saved["curriculum_episodes"], saved["reported"])
            scores.board.curriculum_episodes = before_last if lessons.are_over else math.inf
        lessons.send(scores.env.scene)

    def on_step(self, step: Step) -> None:
        lessons, scores = self.lessons, self._scores
        lessons.record(self._behavior, scores.env.scene, step, scores.model.num_timesteps)
        if lessons.numbers == self._numbers:
            return
        is_change = self._numbers is not None
        self._numbers = dict(lessons.numbers)
        if is_change or not lessons.are_over:
            scores.board.curriculum_episodes = len(scores.board.episodes) if lessons.are_over else math.inf
        if is_change:
            scores.on_env_change()

    def metrics(self, episode: int) -> dict[str, float]:
        return {f"lesson/{name}": number for name, number in self.lessons.numbers.items()}

    def get_state(self) -> State:
        return self.lessons.numbers

    def set_state(self, state: State) -> None:
        """Do nothing: the lessons are restored before the players start."""
