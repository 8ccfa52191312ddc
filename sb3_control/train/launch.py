"""Entry point of training, which opens a run and its env, and trains each behavior."""

import threading
from collections.abc import Sequence
from pathlib import Path

from .. import envs
from ..config import resources
from ..config.resolve import list_configs
from ..errors import Interrupted, UserError
from ..utils.signals import stop_requests
from ..utils.terminal import say
from .plan import Plan
from .session import Hooks, Session, check_before_run, open_session

_training_lock = threading.RLock()
"""Lock that serializes runs in different threads, since SB3 uses the global random generators."""


def train(
    plan: Plan, directory: str | Path, hooks: Hooks | None = None, arguments: Sequence[str] | None = None
) -> Path:
    """Train into ``directory``, or resume a run in its own, and return the run's directory.

    :param arguments: arguments that started the run, by default those of the command line
    """
    if plan.resumed and (parent := plan.resumed.parent()):
        raise UserError(f"This behavior has learned together with others. Give resume={parent.path}.")
    if plan.resumed and (reason := plan.reason_to_skip()):
        say(reason)
        return plan.resumed.path
    check_before_run(plan.config)
    with _training_lock, stop_requests() as stop:
        with open_session(plan, directory, stop, hooks or Hooks(), arguments) as session:
            _learn(session)
        if stop.signum:  # The signal came too late for this run, but a sweep must not go on.
            raise Interrupted(stop.signum)
    return session.run.path


def _learn(session: Session) -> None:
    # Imported late, so that config errors are reported without waiting for torch to load.
    from ..agents.checkpoint import torch_settings
    from ..agents.classes import check_algorithm

    config = session.config
    for each in list_configs(config):
        check_algorithm(each)
    session.prepare()
    with torch_settings(resources.thread_count(config), config.seed):
        if config.env.backend == "Unity":
            from .behaviors import learn_in_unity

            return learn_in_unity(session)
        with envs.open_scene(config.env, config.seed, stage=session.stage) as scene:
            session.learn(session.make_trainer(scene))
