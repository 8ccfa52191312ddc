"""Train the behaviors of a Unity scene.

If there are several, each has a run of its own within the run's directory. A model's rollout loop steps its
env itself, so each behavior runs in a greenlet, and they take turns.
"""

import contextlib
import signal
import time
from collections.abc import Callable, Mapping
from functools import partial

from greenlet import getcurrent, greenlet

from .. import envs
from ..agents.build import supports_async
from ..callbacks.curriculum import LessonFollower, Lessons
from ..callbacks.self_play import League, Opponent, SelfPlay
from ..config.fields import Tree
from ..config.resolve import all_configs, changed, for_behavior
from ..config.schema import Config
from ..errors import Interrupted, UserError
from ..policy.fixed import FixedNetwork, make_assignment
from ..policy.load import saved_policy
from ..policy.policy import Policy
from ..policy.sb3_model import model_policy
from ..runs.directory import Run
from ..utils.signals import StopRequest
from ..utils.terminal import log
from ..wrappers import PolicyAssignment, Remote, Scene, TakeTurns
from .plan import Plan
from .session import Session, open_session


class MultiAgentContext:
    pause: Callable[[], bool] | None = None
    """Let the other behaviors run, and return whether the run is to stop."""

    def __init__(self, config: Config, assignment: PolicyAssignment) -> None:
        self.config = config
        self.assignment = assignment
        self.league = League(assignment)
        self.lessons = Lessons(config.env, assignment) if config.env.lessons else None
        self.policies: dict[str, Policy] = {}
        """Each behaviour that learns has its latest policy here."""

    def join(self, name: str, policy: Policy) -> None:
        """The policy also plays those of its agents that find no row."""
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
    allow_async = all(map(supports_async, all_configs(config)))
    slots = known_rows(run, config)
    behaviors = envs.open_behaviors(
        first_env, config.seed, run.player_log_path, allow_async, session.stage, context.assignment, slots
    )
    with contextlib.ExitStack() as opened:
        for scene in behaviors.values():
            opened.enter_context(scene)
        session.hooks.check_behaviors(list(behaviors))
        if lessons:
            lessons.check_behaviors(list(behaviors))
            for name in lessons.numbers:
                lessons.announce(name)
        if len(behaviors) > 1 or run.behaviors():
            return learn_together(session, behaviors, context)
        ((name, scene),) = behaviors.items()
        session.config = for_behavior(config, name.partition("?")[0])
        transformed = opened.enter_context(envs.transformed(scene, env, session.stage))
        _train_behavior(session, name, transformed, context)


def known_rows(run: Run, config: Config) -> dict[str, int] | int | None:
    """Return the rows that a resumed run's behaviours have had in each player."""
    if paths := run.behaviors():
        counts = {name: Run(path).meta.get("num_agents") for name, path in paths.items()}
        return {name: count // config.env.players for name, count in counts.items() if isinstance(count, int)}
    count = run.meta.get("num_agents")
    return count // config.env.players if isinstance(count, int) and not config.selfplay.enabled else None


def _train_behavior(session: Session, name: str, scene: Scene, context: MultiAgentContext) -> None:
    """Train one behavior, with the parts that only a Unity scene has."""
    trainer = session.make_trainer(scene, name, context.config.init_from)
    model, config, lessons = trainer.model, session.config, context.lessons
    context.join(name, model_policy(model))
    trainer.evaluator.other_policies = context.policies
    if config.selfplay.enabled:
        trainer.self_play = trainer.scores.self_play = SelfPlay(model, config, context.league, name)
    if lessons:
        saved = session.checkpoint.state["scores"] if session.checkpoint else None
        trainer.lessons = LessonFollower(lessons, name, trainer.scores, saved)

    def before_begin() -> Tree:
        if session.plan.resumed and context.pause:  # The others must have loaded their checkpoints too.
            context.pause()
        if config.is_from_trainer_file:
            from ..trainer_file.trackers import make_trackers

            own = make_trackers(model, config, session.run, name, lessons.numbers if lessons else {})
            session.trackers[:0] = own
        return {"behavior": name}

    session.learn(trainer, before_begin)


def learn_together(whole: Session, behaviors: Mapping[str, Remote], context: MultiAgentContext) -> None:
    _check(whole, behaviors)
    plans = {name: _plan(whole, name) for name in behaviors}
    log.info("These behaviours learn together: %s.\nRun directory: %s", ", ".join(behaviors), whole.run.path)
    if not whole.plan.resumed:
        whole.begin()
    scheduler, learners = getcurrent(), []

    def pause() -> bool:
        scheduler.switch()
        return whole.stop.signum is not None

    context.pause = pause
    for name, scene in behaviors.items():
        if (run := plans[name].resumed) and plans[name].reason_to_skip():
            _join_finished(name, run, context)
            scene.close()
        else:
            turns = TakeTurns(scene, pause)
            learners.append(greenlet(partial(_learn, whole, plans[name], name, turns, context)))
    context.league.skip_finished()
    try:
        _take_turns(learners, whole.stop, whole.begin if whole.plan.resumed else lambda: None)
    finally:
        _sum_up(whole)


def _check(whole: Session, behaviors: Mapping[str, Remote]) -> None:
    several = f"The player has several behaviours ({', '.join(behaviors)})"
    if whole.config.env.curriculum:
        raise UserError(f"{several}, but env.curriculum goes by the score of one. Set env.behavior.")
    if whole.hooks.watch:
        raise UserError(f"{several}, but a search goes by the score of one. Set env.behavior.")
    if whole.hooks.callback is not None:
        raise UserError(f"{several}, which cannot share one callback. callbacks=[CLASS] makes one for each.")
    if whole.checkpoint:
        raise UserError(f"{several}, but the run has had one. Start from it with init_from=.")
    if missing := [name for name in whole.run.behaviors() if name not in behaviors]:
        raise UserError(f"The run has the behaviour {missing[0]}, of which the player shows no agent.")


def _plan(whole: Session, name: str) -> Plan:
    if path := whole.run.behaviors().get(name):
        return whole.plan.of_behavior(name, Run(path))
    config = whole.config
    own = {"env.behavior": name, "wandb.group": config.wandb.group or whole.run.path.resolve().name}
    own["wandb.name"] = f"{config.wandb.name or whole.run.path.resolve().name}/{name}"
    return Plan(changed(for_behavior(config, name), own))


def _join_finished(name: str, run: Run, context: MultiAgentContext) -> None:
    config = run.checked_config()
    policy = saved_policy(config, run.policy("last"))
    context.join(name, policy)
    if context.assignment.plays_itself(name):
        Opponent(policy, config, context.league, name).set_state(run.load_checkpoint_entry("self_play"))


def _learn(whole: Session, plan: Plan, name: str, scene: Scene, context: MultiAgentContext) -> None:
    """A behaviour that has finished leaves its agents to its last policy."""
    path = whole.run.behavior_path(name)
    with scene, open_session(plan, path, whole.stop, whole.hooks, whole.arguments, name) as session:
        session.prepare()
        _train_behavior(session, name, envs.transformed(scene, plan.config.env, stage=0), context)


def _take_turns(learners: list[greenlet], stop: StopRequest, begin: Callable[[], None]) -> None:
    """If one fails, the others stop as at a Ctrl-C, and the first error is raised after that.

    :param begin: called after the first round, in which a resume loads checkpoints and writes nothing
    """
    errors: list[BaseException] = []
    has_begun = False
    while learners:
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
                errors.append(error)
                stop.signum = stop.signum or signal.SIGINT
        learners = [learner for learner in learners if not learner.dead]
    if errors:
        raise errors[0]


def _sum_up(whole: Session) -> None:
    summaries = [Run(path).summary for path in whole.run.behaviors().values()]
    solved = [summary.get("solved_episode") or 0 for summary in summaries]
    whole.run.summary |= {
        "episodes": min((summary.get("episodes", 0) for summary in summaries), default=0),
        "env_steps": sum(summary.get("env_steps", 0) for summary in summaries),
        "solved_episode": max(solved) if solved and all(solved) else None,
        "findings": [finding for summary in summaries for finding in summary.get("findings", ())],
        "wall_seconds": round(whole.run.summary["wall_seconds"] + time.perf_counter() - whole.started, 3),
    }
