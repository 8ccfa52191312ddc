"""A built-in simulator takes the place of a player that is not there."""

import os
import re
from collections.abc import Mapping

import numpy as np

from ..errors import SceneError
from ..render.window import Window
from ..step import Step
from ..tasks import CRAWLER, REACHER, TASKS, Task
from ..types import Array
from .academy import Academy, Orders
from .brain import AllBrainInfo, BrainInfo, BrainParameters

AGENTS_VARIABLE = "SB3_CONTROL_AGENTS"
MOST_AGENTS = 10_000
_IN_THE_BUILD = {REACHER: 20, CRAWLER: 12}
_ONE_ARM = re.compile(
    r"(?<![a-z])(one|single)|(reacher|agents?|arms?)[ _-]?1(?!\d)|(?<!\d)1[ _-]?(agent|arm)"
)


def task_named(path: str) -> Task | None:
    """Go by the path's last part alone, since a project's folder may be named for another task."""
    name = _last_parts(path, 1)
    named = [task for task in TASKS.values() if task.name.lower() in name]
    return named[0] if len(named) == 1 else None


def agent_count(task: Task, path: str, given: int | None) -> int:
    chosen = os.environ.get(AGENTS_VARIABLE) or None if given is None else given
    if chosen is None:
        return 1 if task is REACHER and _ONE_ARM.search(_last_parts(path, 2)) else _IN_THE_BUILD[task]
    if not (re.fullmatch(r"\d{1,5}", str(chosen).strip()) and 1 <= int(chosen) <= MOST_AGENTS):
        raise SceneError(f"The number of agents must be from 1 to {MOST_AGENTS:,}, not {chosen!r:.40}.")
    return int(chosen)


def _last_parts(path: str, count: int) -> str:
    return "/".join(re.findall(r"[^/\\]+", path)[-count:]).lower()


class Simulator(Academy):
    def __init__(self, task: Task, num_agents: int, seed: int, headless: bool, is_guess: bool) -> None:
        self._task = task
        self._first_seed = seed % 2**31
        self._is_guess = is_guess
        self._scene = task.simulator(num_agents)
        self._headless = headless
        self._seed: int | None = seed % 2**31
        self._window: Window | None = None
        self._brain = f"{task.name}Brain"
        self.brains = {self._brain: BrainParameters(self._brain, *task.sizes, [""] * task.action_size)}
        self.external = [self._brain]
        self.parameters = {name: getattr(self._scene, name) for name in task.parameters}

    def reset(self, train_mode: bool, parameters: Mapping[str, float]) -> AllBrainInfo:
        scene = self._scene
        for name, value in parameters.items():
            setattr(scene, name, float(value))
        obs = scene.reset(self._seed)
        self._seed = None
        if train_mode:
            self.close()
        elif not (self._headless or self._window) and Window.available():
            self._window = Window.onto(scene)
        no_actions = np.zeros((scene.num_agents, scene.agent_spec.action_size))
        return self._report(Step.first(obs), no_actions)

    def drop_to_one_agent(self) -> bool:
        """A build's path seldom says that it has one arm, but code for it shows that by its actions."""
        if not (self._is_guess and self._task is REACHER):
            return False
        print("This code acts for one arm, so the simulator goes on with one.", flush=True)
        self.close()
        self._scene = self._task.simulator(1)
        self._seed = self._first_seed
        self.reset(True, self.parameters)
        return True

    def step(self, orders: Mapping[str, Orders]) -> AllBrainInfo:
        actions = orders[self._brain].actions
        return self._report(self._scene.step(actions), actions)

    def _report(self, step: Step, actions: Array) -> AllBrainInfo:
        if self._window and not self._window.follow(self._scene.render):
            self.close()  # The user has quit watching; the script goes on.
        count = self._scene.num_agents
        info = BrainInfo(
            vector_observations=step.obs.astype(np.float64),
            rewards=step.reward.astype(np.float32).tolist(),
            local_done=step.done.tolist(),
            max_reached=step.truncated.tolist(),
            agents=list(range(count)),
            previous_vector_actions=actions.astype(np.float32).astype(np.float64),
            previous_text_actions=[""] * count,
            text_observations=[""] * count,
            memories=np.zeros((0, 0)),
        )
        return {self._brain: info}

    def close(self) -> None:
        if self._window:
            self._window.close()
        self._window = None
