"""This module chooses what a path stands for: the player that is there, or else a simulator."""

import os
import re

from ..errors import SceneError
from ..render.window import has_display
from ..tasks import REACHER
from ..unity.executable import NoPlayer, find_executable
from .academy import Academy
from .player import Player
from .simulator import AGENTS_VARIABLE, Simulator, agent_count, task_named


def open_academy(path: str | None, port: int, seed: int, headless: bool, num_agents: int | None) -> Academy:
    if path is None:
        return Player(None, port, seed, headless)
    absent: list[NoPlayer] = []
    # Course code names the build of its author's system, and finds the one for this system beside it.
    for candidate in (path, re.sub(r"\.(app|exe|x86_64|x86)/?$", "", path)):
        try:
            return Player(find_executable(candidate), port, seed, headless or not has_display())
        except NoPlayer as error:
            absent.append(error)
    task = task_named(path)
    if task is None:
        raise SceneError(f"{absent[0]} A simulator stands in only for a file named Reacher or Crawler.")
    count = agent_count(task, path, num_agents)
    simulator = Simulator(task, count, seed, headless, not (num_agents or os.environ.get(AGENTS_VARIABLE)))
    noun, other = ("arm", 20 if count == 1 else 1) if task is REACHER else ("agent", "N")
    print(
        f"{absent[0]}\nUsing sb3_control's built-in {task.name} simulator with {count} {noun}(s): "
        f"these scores are not from Unity.\nFor {other} {noun}(s), pass num_agents={other} "
        f"or set {AGENTS_VARIABLE}={other}.",
        flush=True,
    )
    return simulator
