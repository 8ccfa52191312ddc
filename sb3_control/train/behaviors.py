"""Training of the behaviors of a Unity scene.

If there are several, each has its own run inside the parent run's directory. A model's rollout loop steps its
env itself, so each behavior runs in a greenlet, and they take turns. A behavior joins when it first acts.
"""

import contextlib
import signal
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

from greenlet import getcurrent, greenlet

from .. import envs
from ..agents.classes import supports_async
from ..callbacks.curriculum import LessonFollower, Lessons
from ..callbacks.self_play import League, Opponent, SelfPlay
from ..config.resolve import find_scaled, for_behavior, list_configs, set_options
from ..config.schema import Config
from ..errors import Interrupted, UserError
from ..policy.fixed import FixedNetwork, make_assignment
from ..policy.load import build_saved_policy
from ..policy.policy import Policy
from ..policy.sb3_model import wrap_model
from ..runs.directory import Run
from ..runs.mlagents import find_checkpoints
from ..utils.signals import StopRequest
from ..utils.terminal import NOTICE, log
from ..wrappers import Players, PolicyAssignment, Remote, Scene, SceneError, TakeTurns, get_base_name
from .plan import Plan
from .session import Session, open_session


class MultiAgentContext:
    """State shared by the behaviors of a run: policy assignment, league, lessons and latest policies."""

    pause: Callable[[], bool] | None = None
    """Function that lets the other behaviors run, and returns whether the run should stop."""

    def __init__(self, config: Config, assignment: PolicyAssignment) -> None:
        self.config = config
        self.assignment = assignment
        self.league = League(assignment)
        self.lessons = Lessons(config.env, assignment) if config.env.lessons else None
        self.policies: dict[str, Policy] = {}
        """Latest policy of each learning behavior."""

    def add_policy(self, name: str, policy: Policy) -> None:
        """Register a behavior's policy, which also controls its agents once it has finished."""
        self.policies[name] = policy
        self.assignment.fallbacks[name] = FixedNetwork(policy)


def learn_in_unity(session: Session) -> None:
    """Start the players, and train each behavior that learns."""
    config, env, run = session.config, session.config.env, session.run
    context = MultiAgentContext(config, make_assignment(env, config.seed))
    in_self_play = {name: for_behavior(config, name).selfplay.enabled for name in config.behaviors}
    context.assignment.plays_itself = lambda name: in_self_play.get(name, config.selfplay.enabled)
    if lessons := context.lessons:
        lessons.set_state(run.lesson_numbers())
    first_env = env.in_lessons(lessons.numbers) if lessons else env
    allow_async = all(map(supports_async, list_configs(config)))
    # A resumed run must not repeat the episodes of its start.
    seed = config.seed + (session.env_steps or run.summary["env_steps"])
    players = envs.open_players(
        first_env, seed, run.player_log_path, allow_async, session.stage, context.assignment
    )
    with contextlib.closing(players):
        session.hooks.check_behaviors(list(players.scenes))
        if lessons:
            lessons.check_behaviors(list(players.scenes))
            for name in lessons.numbers:
                lessons.log_lesson(name)
        if len(players.scenes) == 1 and not run.behaviors() and len(find_checkpoints(run.path)) < 2:
            ((name, scene),) = players.scenes.items()
            session.config = for_behavior(config, get_base_name(name))
            _train_behavior(
                session, name, envs.apply_transforms(scene, env, session.stage), context, players.has_new
            )
            if not players.has_new():
                return
            scene.statistics.listeners.clear()
            session.hooks.check_behaviors([name, *players.take_new()])
        _check_multi_behavior(session, players.scenes)
        if "behavior" in run.meta:
            _make_parent(session, config)
        _learn_together(session, players, context)


def _make_parent(session: Session, config: Config) -> None:
    """Make room for more behaviors in a run that has had one."""
    run, plan = session.run, session.plan
    if plan.resumed and not plan.is_reconfigured:  # Its config was scaled to the first behavior.
        config = set_options(config, find_scaled(config, run.meta["num_agents"]))
    own = session.config if session.has_begun else run.checked_config()
    session.become_parent(config, _name_behavior(own, run, run.meta["behavior"]))
    if session.has_begun:
        session.plan = replace(plan, saved=plan.config, is_reconfigured=False)


def _train_behavior(
    session: Session,
    name: str,
    scene: Scene,
    context: MultiAgentContext,
    must_leave: Callable[[], bool] = lambda: False,
) -> None:
    """Train one behavior, with the parts that only a Unity scene has. See ``Trainer.must_leave``."""
    trainer = session.make_trainer(scene, name, context.config.init_from)
    model, config, lessons = trainer.model, session.config, context.lessons
    context.add_policy(name, wrap_model(model))
    trainer.evaluator.other_policies, trainer.evaluator.behavior = context.policies, name
    trainer.must_leave = must_leave
    if config.selfplay.enabled:
        trainer.self_play = trainer.scores.self_play = SelfPlay(model, config, context.league, name)
    if lessons:
        saved = session.checkpoint.state["scores"] if session.checkpoint else None
        trainer.lessons = LessonFollower(lessons, name, trainer.scores, saved)

    if session.plan.resumed and context.pause:  # The others must have loaded their checkpoints too.
        session.wait_for_others = context.pause
    if config.is_from_trainer_file:
        from ..trainer_file.trackers import make_trackers

        numbers = lessons.numbers if lessons else {}
        session.make_trackers = partial(make_trackers, model, config, session.run, name, numbers)
    session.learn(trainer, behavior=name)


def _learn_together(parent: Session, players: Players, context: MultiAgentContext) -> None:
    """Train several behaviors, each in its own greenlet and its own child run of ``parent``."""
    scheduler, started = getcurrent(), set[str]()
    saved = {name: _plan_behavior(parent, name) for name in parent.run.behaviors()}
    unfinished = {name for name, plan in saved.items() if not plan.reason_to_skip()}
    unfinished |= find_checkpoints(parent.run.path).keys() - saved.keys()  # Those that mlagents-learn began

    def pause() -> bool:
        scheduler.switch()
        return parent.stop.signum is not None

    def start(name: str) -> greenlet | None:
        """Return a behavior's greenlet, or None if it has finished and only plays."""
        started.add(name)
        plan, scene = saved.get(name) or _plan_behavior(parent, name), players.scenes[name]
        if not plan.resumed or name in unfinished:
            return greenlet(partial(_run_learner, parent, plan, name, TakeTurns(scene, pause), context))
        _add_finished(name, plan.resumed, context)
        scene.close()
        return None

    def start_new(is_idle: bool) -> list[greenlet]:
        """Return a greenlet for each new behavior. If none learns, wait for one that has yet to resume."""
        learners: list[greenlet] = []
        if players.has_new():
            parent.hooks.check_behaviors([*players.scenes, *players.take_new()])
        if names := [name for name in players.scenes if name not in started]:
            together = ", ".join(players.scenes)
            log.info("These behaviors learn together: %s.\nRun directory: %s", together, parent.run.path)
            learners = [learner for name in names if (learner := start(name)) is not None]
            context.league.skip_finished()
        if learners or not is_idle or unfinished <= started:
            return learners
        _wait_for(sorted(unfinished - started), players)
        return start_new(is_idle)

    if not parent.plan.resumed:
        parent.begin()
    context.pause = pause
    try:
        _take_turns(start_new, parent.stop, parent.begin if parent.plan.resumed else lambda: None)
    finally:
        _update_summary(parent)


def _wait_for(names: list[str], players: Players) -> None:
    """Let the finished behaviors play until another one acts."""
    log.log(NOTICE, "Waiting for an agent of %s to act.", " or ".join(names))
    try:
        players.players[0].wait_for_learner()
    except SceneError as error:
        raise UserError(
            f"The run has the behavior {names[0]}, of which the player shows no agent. {error}"
        ) from error


def _check_multi_behavior(parent: Session, behaviors: Mapping[str, Remote]) -> None:
    """Raise if the run needs a single behavior."""
    several = f"The player has several behaviors ({', '.join(behaviors)})"
    if parent.config.env.curriculum:
        raise UserError(f"{several}, but env.curriculum goes by the score of one. Set env.behavior.")
    if parent.hooks.watch:
        raise UserError(f"{several}, but a search goes by the score of one. Set env.behavior.")
    if parent.hooks.callback is not None:
        raise UserError(f"{several}, which cannot share one callback. callbacks=[CLASS] makes one for each.")
    if parent.checkpoint and (name := parent.run.meta.get("behavior")) not in behaviors:
        raise UserError(f"{several}, but not the run's {name}. Start from it with init_from=.")


def _plan_behavior(parent: Session, name: str) -> Plan:
    """Return the plan of a behavior's child run, which is resumed if it exists."""
    if path := parent.run.behaviors().get(name):
        return parent.plan.of_behavior(name, Run(path))
    return Plan(_name_behavior(for_behavior(parent.config, name), parent.run, name))


def _name_behavior(config: Config, parent: Run, name: str) -> Config:
    """Return the config of a child run, with its behavior and its names in W&B."""
    changes = {"env.behavior": name, "wandb.group": config.wandb.group or parent.path.resolve().name}
    changes["wandb.name"] = f"{config.wandb.name or parent.path.resolve().name}/{name}"
    return set_options(config, changes)


def _add_finished(name: str, run: Run, context: MultiAgentContext) -> None:
    """Let a behavior that has already finished act with its last policy, also as a self-play opponent."""
    config = run.checked_config()
    policy = build_saved_policy(config, run.policy("last"))
    context.add_policy(name, policy)
    if context.assignment.plays_itself(name):
        Opponent(policy, config, context.league, name).set_state(run.load_checkpoint_entry("self_play"))


def _run_learner(parent: Session, plan: Plan, name: str, scene: Scene, context: MultiAgentContext) -> None:
    """Train a behavior in its child run. Afterwards, its last policy keeps controlling its agents."""
    path = parent.run.behavior_path(name)
    with scene, open_session(plan, path, parent.stop, parent.hooks, parent.arguments, name) as session:
        session.prepare()
        _train_behavior(session, name, envs.apply_transforms(scene, plan.config.env, stage=0), context)


def _take_turns(
    start_new: Callable[[bool], list[greenlet]], stop: StopRequest, begin: Callable[[], None]
) -> None:
    """Run the greenlets round-robin until all have ended.

    If one fails, the others stop as they would on Ctrl-C, and then the first error is raised.

    :param start_new: returns the greenlets that join, given whether none is running
    :param begin: called after the first round, in which a resumed run loads checkpoints and writes nothing
    """
    learners: list[greenlet] = []
    errors: list[BaseException] = []
    has_begun = False

    def fail(error: BaseException) -> None:
        errors.append(error)
        stop.signum = stop.signum or signal.SIGINT

    while True:
        try:
            learners += start_new(not learners) if stop.signum is None else []
        except BaseException as error:
            fail(error)
        if not learners:
            break
        for learner in learners:
            try:
                if stop.is_urgent or (errors and not has_begun):
                    learner.throw(Interrupted(signal.SIGINT))
                else:
                    learner.switch()
                if learner is learners[-1] and not (has_begun or errors):
                    has_begun = True
                    begin()
            except BaseException as error:
                fail(error)
        learners = [learner for learner in learners if not learner.dead]
    if errors:
        raise errors[0]


def _update_summary(parent: Session) -> None:
    """Combine the behaviors' summaries into the parent's. It is solved once all of them are."""
    summaries = [Run(path).summary for path in parent.run.behaviors().values()]
    solved = [summary.get("solved_episode") or 0 for summary in summaries]
    parent.run.summary |= {
        "episodes": min((summary.get("episodes", 0) for summary in summaries), default=0),
        "env_steps": sum(summary.get("env_steps", 0) for summary in summaries),
        "solved_episode": max(solved) if solved and all(solved) else None,
        "findings": [finding for summary in summaries for finding in summary.get("findings", ())],
        "wall_seconds": round(parent.run.summary["wall_seconds"] + time.perf_counter() - parent.started, 3),
    }
