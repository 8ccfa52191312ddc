"""``train`` opens a run and its scene, and lets each behaviour learn."""

import contextlib
import threading
from collections.abc import Sequence
from pathlib import Path

from .. import envs, wrappers
from ..config import resources
from ..config.env import Env
from ..config.resolve import all_configs, for_behavior
from ..errors import Interrupted, UserError
from ..utils.signals import stop_requests
from ..utils.terminal import say
from . import session as preparation
from .plan import Plan
from .session import Hooks, Session, open_session

_one_at_a_time = threading.RLock()
"""Runs in several threads take turns, since SB3 draws from the process's global generators."""


def train(
    plan: Plan, directory: str | Path, hooks: Hooks | None = None, arguments: Sequence[str] | None = None
) -> Path:
    """Train into ``directory``, or go on with a resumed run in its own. Return the run's directory.

    :param arguments: those that started the run, by default the command line's
    """
    if plan.resumed and (parent := plan.resumed.parent()):
        raise UserError(f"This behaviour has learnt together with others. Give resume={parent.path}.")
    if plan.resumed and (reason := plan.reason_to_skip()):
        say(reason)
        return plan.resumed.path
    preparation.check_ahead(plan.config)
    with _one_at_a_time, stop_requests() as stop:
        with open_session(plan, directory, stop, hooks or Hooks(), arguments) as session:
            _learn(session)
        if stop.signum:  # The signal came too late for this run, but a sweep must not go on.
            raise Interrupted(stop.signum)
    return session.run.path


def _learn(session: Session) -> None:
    # These load torch, which a mistake in the config need not wait for.
    from ..agents.build import check_algorithm, supports_async
    from ..agents.checkpoint import torch_settings
    from ..policy.fixed import make_assignment
    from .behaviors import MultiAgentContext, learn_together

    config, env = session.config, session.config.env
    for each in all_configs(config):
        check_algorithm(each)
    asynchronous = all(map(supports_async, all_configs(config)))
    session.prepare()
    with torch_settings(resources.thread_count(config), config.seed), contextlib.ExitStack() as opened:
        company = MultiAgentContext(config, make_assignment(env, config.seed))
        if env.backend != "Unity":
            scene = opened.enter_context(envs.open_scene(env, config.seed, stage=session.stage))
            return session.learn(scene, company)
        if lessons := company.lessons:
            lessons.set_state(session.run.lesson_numbers())
        now = env.in_lessons(lessons.numbers) if lessons else env
        behaviors = _open_behaviors(session, now, company.assignment, asynchronous)
        for scene in behaviors.values():
            opened.enter_context(scene)
        session.hooks.check_behaviors(list(behaviors))
        if lessons:
            lessons.check_behaviors(list(behaviors))
            for name in lessons.numbers:
                lessons.announce(name)
        if len(behaviors) > 1 or session.run.behaviors():
            return learn_together(session, behaviors, company)
        ((name, scene),) = behaviors.items()
        session.config = for_behavior(config, name.partition("?")[0])
        session.learn(
            opened.enter_context(envs.transformed(scene, env, asynchronous, session.stage)), company, name
        )


def _open_behaviors(
    session: Session, env: Env, assignment: wrappers.PolicyAssignment, asynchronous: bool
) -> dict[str, wrappers.Remote]:
    config = session.config
    in_self_play = {name: for_behavior(config, name).selfplay.enabled for name in config.behaviors}
    assignment.plays_itself = lambda name: in_self_play.get(name, config.selfplay.enabled)
    rows = preparation.known_rows(session.run, config)
    log_file = session.run.player_log_path
    return envs.open_behaviors(env, config.seed, log_file, asynchronous, session.stage, assignment, rows)
