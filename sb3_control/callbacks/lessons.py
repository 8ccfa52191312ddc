"""Each of a player's parameters goes through its own lessons, by ML-Agents' rules."""

import logging
from collections import defaultdict, deque
from statistics import fmean

from ..config.env import Env, Lesson
from ..errors import UserError
from ..scoring.totals import Totals
from ..terminal import NOTICE
from ..wrappers import Cast, Scene, State, Step

log = logging.getLogger("sb3_control")


class Lessons:
    """The behaviours of one run share this. The lives under way go on, unless a lesson asks for a reset."""

    def __init__(self, env: Env, cast: Cast) -> None:
        self._env = env
        self._cast = cast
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
