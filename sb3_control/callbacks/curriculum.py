"""Curricula: the stages of ``env.curriculum``, and ML-Agents' lessons for each parameter of a player."""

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
from ..wrappers import PolicyAssignment, Scene, State, Step, get_base_name
from .scores import Scorekeeper


class Curriculum:
    """Stages of ``env.curriculum``. Each ends once the recent mean reaches its ``until``."""

    def __init__(self, stages: Sequence[Stage], scores: Scorekeeper) -> None:
        self._thresholds = [stage.until for stage in stages if stage.until is not None]
        self._scores = scores
        layers = wrappers.layers(scores.env.scene)
        self._scene = next(layer for layer in layers if isinstance(layer, wrappers.CurriculumStages))
        self.set_state([])

    def on_episode_end(self) -> None:
        """Advance to the next stage if the recent mean has reached this one's threshold."""
        board, stage = self._scores.board, len(self._ends)
        if stage >= len(self._thresholds) or not board.is_recent_full:
            return
        if reaches(board.recent_mean or 0, self._thresholds[stage]):
            self.set_state([*self._ends, len(board.episodes)])
            self._scores.on_env_change()
            values = ", ".join(f"{name}={value}" for name, value in self._scene.stages[stage + 1].items())
            count, episode = len(self._thresholds) + 1, len(board.episodes) + 1
            log.info("Stage %d of %d begins with episode %d: %s.", stage + 2, count, episode, values)

    def metrics(self, episode: int) -> dict[str, float]:
        return {"curriculum/stage": 1 + sum(end < episode for end in self._ends)}

    def get_state(self) -> list[int]:
        """Return the last episode of each stage that has ended."""
        return self._ends

    def set_state(self, state: list[int]) -> None:
        self._ends = state
        self._scene.wanted = len(state)
        # Only episodes of the last stage can solve the env.
        is_last = len(state) == len(self._thresholds)
        self._scores.board.curriculum_episodes = max(state, default=0) if is_last else math.inf


class Lessons:
    """Lessons of a player's parameters, shared by the behaviors of a run.

    Each parameter advances through its own lessons, by ML-Agents' rules. Episodes in progress continue
    into the next lesson, unless a lesson requires a reset.
    """

    def __init__(self, env: Env, assignment: PolicyAssignment) -> None:
        self._env = env
        self._assignment = assignment
        self.numbers = dict.fromkeys(env.lessons, 0)
        """Index of each parameter's current lesson."""
        self._sent: dict[str, int] | None = None
        self._smoothed = dict.fromkeys(env.lessons, 0.0)
        self._totals = defaultdict[str, EpisodeTotals](lambda: EpisodeTotals(env.group_reward))
        self._returns: defaultdict[str, deque[float]] = defaultdict(deque)

    @property
    def are_final(self) -> bool:
        """Whether every parameter is in its last lesson."""
        return all(number == len(self._env.lessons[name]) - 1 for name, number in self.numbers.items())

    def send(self, scene: Scene) -> None:
        """Send the current lessons' parameters to the player, if they have changed."""
        if self._sent != self.numbers:
            self._sent = dict(self.numbers)
            values = {key: self._env.lessons[key][number].parameter for key, number in self.numbers.items()}
            scene.configure({**self._env.stages[-1], **values})

    def record(self, behavior: str, scene: Scene, step: Step, env_steps: int) -> None:
        """Record a behavior's step, and advance the parameters whose lesson it has passed."""
        ended = [total.own for total in self._totals[behavior].record(step)]
        returns = self._returns[behavior]
        returns.extend(ended)
        # Keep only as many returns as the longest minimum lesson length needs.
        all_lessons = [lesson for lessons in self._env.lessons.values() for lesson in lessons]
        lengths = [lesson.min_lesson_length for lesson in all_lessons if _applies_to(lesson, behavior)]
        while len(returns) > max([1, *lengths]):
            returns.popleft()
        passed = [name for name in self.numbers if self._has_passed(name, behavior, bool(ended), env_steps)]
        for name in passed:
            if self._env.lessons[name][self.numbers[name]].require_reset:
                self._assignment.resets += 1
            self.numbers[name] += 1
            self.log_lesson(name)
        if passed:
            self._returns.clear()
            self.send(scene)

    def _has_passed(self, name: str, behavior: str, episode_ended: bool, env_steps: int) -> bool:
        """Return whether the current lesson of the parameter ``name`` meets its completion criteria."""
        lessons, returns = self._env.lessons[name], self._returns[behavior]
        lesson = lessons[self.numbers[name]]
        if lesson is lessons[-1] or not _applies_to(lesson, behavior):
            return False
        if len(returns) < lesson.min_lesson_length:
            return False
        if lesson.measure == "env_steps":
            return env_steps > lesson.threshold
        if not episode_ended:
            return False
        measure = fmean(returns)
        if lesson.signal_smoothing:
            measure = self._smoothed[name] = 0.25 * self._smoothed[name] + 0.75 * measure
        return measure > lesson.threshold

    def log_lesson(self, name: str) -> None:
        log.log(NOTICE, self._env.lessons[name][self.numbers[name]].describe(name, self.numbers[name]))

    def check_behaviors(self, names: list[str]) -> None:
        """Report a lesson that is measured on a behavior that does not learn, or not yet."""
        for name, lessons in self._env.lessons.items():
            for lesson in {lesson.behavior: lesson for lesson in lessons[:-1]}.values():
                if any(_applies_to(lesson, behavior) for behavior in names):
                    continue
                message = f"A lesson of {name} waits for the behavior {lesson.behavior}"
                if self._env.behavior or lesson.behavior in self._assignment.fixed_policies:
                    raise UserError(f"{message}, but those that learn are: {', '.join(names)}.")
                log.warning("%s. So far the scene has only %s.", message, ", ".join(names))

    def set_state(self, numbers: State) -> None:
        for name, lessons in self._env.lessons.items():
            self.numbers[name] = min(numbers.get(name, 0), len(lessons) - 1)


def _applies_to(lesson: Lesson, behavior: str) -> bool:
    """Return whether a lesson's completion is measured on this behavior."""
    return lesson.behavior in (None, get_base_name(behavior))


class LessonFollower:
    """One behavior's view of the shared lessons. As in a curriculum, only the last ones can be solved.

    :param saved: ``Scorekeeper`` state of a resumed run
    """

    def __init__(self, lessons: Lessons, behavior: str, scores: Scorekeeper, saved: State | None) -> None:
        self.lessons = lessons
        self._behavior = behavior
        self._scores = scores
        self._numbers: dict[str, int] | None = None
        if saved:
            before_last = min(saved["curriculum_episodes"], saved["reported"])
            scores.board.curriculum_episodes = before_last if lessons.are_final else math.inf
        lessons.send(scores.env.scene)

    def on_step(self, step: Step) -> None:
        """Record a step, and restart the recent scores if any behavior has advanced a lesson."""
        lessons, scores = self.lessons, self._scores
        lessons.record(self._behavior, scores.env.scene, step, scores.model.num_timesteps)
        if lessons.numbers == self._numbers:
            return
        is_change = self._numbers is not None
        self._numbers = dict(lessons.numbers)
        if is_change or not lessons.are_final:
            scores.board.curriculum_episodes = len(scores.board.episodes) if lessons.are_final else math.inf
        if is_change:
            scores.on_env_change()

    def metrics(self, episode: int) -> dict[str, float]:
        return {f"lesson/{name}": number for name, number in self.lessons.numbers.items()}

    def get_state(self) -> State:
        return self.lessons.numbers

    def set_state(self, state: State) -> None:
        """Do nothing: the lessons are restored before the players start."""
