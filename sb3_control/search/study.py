"""A search is an Optuna study over training runs, stored so that it restarts and takes several workers."""

import contextlib
import math
import tempfile
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import filelock
import optuna
from optuna.trial import FrozenTrial, TrialState
from sqlalchemy import URL, exc

from ..config.commands import Tune
from ..config.fields import Tree, flatten
from ..config.resolve import changed
from ..config.schema import Config, plain
from ..errors import Diverged, UserError
from ..runs.directory import Run
from ..train.launch import train
from ..train.plan import Plan
from ..utils import files
from ..utils.terminal import say
from ..wrappers import AgentSpec
from . import space
from .measure import NeverReached, measure

# MERGED: A search is an Optuna study over training runs, stored so that it restarts and takes several wo

MOST_EPISODES = 10**7
"""This keeps the episodes of a trial's seeds apart for the pruner, where the budget is in env steps."""


CONTINUOUS_ONLY = {"algo.policy_kwargs.log_std_init", "algo.target_entropy"}


def is_start(trial: FrozenTrial) -> bool:
    """Return whether it has the settings that the search started from."""
    return bool(trial.user_attrs.get("start"))


def _was_cut(trial: FrozenTrial) -> bool:
    """Return whether Ctrl-C ended the trial, or a kill, which leaves no status."""
    return trial.state == TrialState.FAIL and trial.user_attrs.get("status", "interrupted") == "interrupted"


def rehearse(config: Config) -> tuple[int, AgentSpec]:
    """Train without leaving a trace. Return the number of agents, and their spec."""
    with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(None):
        run = Run(train(Plan(config), scratch))
        return int(run.meta["num_agents"]), AgentSpec.from_state(run.policy("last")["layout"])


class Search:
    def __init__(self, base: Config, dimensions: space.Space, options: Tune, directory: Path) -> None:
        self.base = base
        self.options = options
        self.directory = directory
        idle = space.switched_off(dimensions, base)
        if options.trials:  # One step finds mistakes, and keeps start-up out of the first trial's time.
            rehearsal = changed(base, {"max_env_steps": 1, "wandb.mode": "disabled", "console": "quiet"})
            self._agents, spec = rehearse(rehearsal)
            for key in () if spec.continuous else sorted(CONTINUOUS_ONLY & dimensions.keys() - idle.keys()):
                idle[key] = "continuous actions"
                say(f"{key} is not searched: it has no effect without continuous actions.")
        self.dimensions = {key: dimension for key, dimension in dimensions.items() if key not in idle}
        if not self.dimensions:
            raise UserError("The search space is empty. Add to it, as in +search.algo.gamma=[0.9,0.99].")
        settings = flatten(plain(base))
        self.start = {key: settings.get(key) for key in self.dimensions}
        optuna.logging.set_verbosity(optuna.logging.CRITICAL)
        warnings.filterwarnings("ignore", category=optuna.exceptions.ExperimentalWarning)
        directory.mkdir(parents=True, exist_ok=True)
        self.lock = filelock.FileLock(directory / ".lock")
        with self.lock:
            self.study = self._open()
            if "objective" not in options.model_fields_set:
                begun = self.study.user_attrs.get("terms", {}).get("objective")
                self.options = options = options.model_copy(update={"objective": begun or options.objective})
            now = space.terms_of(base, dimensions, options)
            space.check_same(self.study.user_attrs.get("terms", now), now, directory)
            if not base.trust:
                self._check_trials(dimensions, settings)
            self.study.set_user_attr("terms", now)

    def _check_trials(self, dimensions: space.Space, base: Tree) -> None:
        """Refuse stored settings that this command could not have drawn. They would be trained again."""
        for trial in self.study.get_trials(False):
            for key, value in trial.user_attrs.get("settings", {}).items():
                dimension = dimensions.get(key, [])
                is_number = isinstance(value, int | float) and (dimension or key == "algo.batch_size")
                if not (is_number or value == base.get(key) or value in space.values_of(dimension)):
                    raise UserError(
                        f"Trial {trial.number} of {self.directory} has {key}={value!r:.200}, which is not in "
                        "the search space and may run code. If you trust the study, add trust=true."
                    )

    def _open(self) -> optuna.Study:
        options, path = self.options, self.directory / "study.db"
        samplers = {
            # With groups, it learns from the other trials though the first may lie outside the space.
            "tpe": lambda: optuna.samplers.TPESampler(multivariate=True, group=True, constant_liar=True),
            "random": optuna.samplers.RandomSampler,
            "grid": lambda: optuna.samplers.GridSampler(space.grid(self.dimensions)),
        }
        pruner = (
            optuna.pruners.MedianPruner(n_warmup_steps=3) if options.prune else optuna.pruners.NopPruner()
        )
        url = URL.create("sqlite", database=str(path)).render_as_string()
        try:
            # By its heartbeat, the trial of a worker that was killed is marked as failed.
            storage = optuna.storages.RDBStorage(
                url, {"connect_args": {"timeout": 60}}, heartbeat_interval=60
            )
        except exc.DatabaseError as error:
            raise UserError(f"Cannot open {path}: {error.orig}. Choose another study=DIR.") from None
        return optuna.create_study(
            storage=storage,
            study_name="sb3_control",
            load_if_exists=True,
            direction="minimize" if options.objective == "time" else "maximize",
            sampler=samplers[options.sampler](),  # type: ignore[operator]
            pruner=pruner,
        )

    def run(self, after_each: Callable[[FrozenTrial], None]) -> None:
        sampler = self.study.sampler
        for _ in range(self.options.trials):
            with self.lock:
                self._queue_what_is_owed()
            waiting = self.study.get_trials(False, [TrialState.WAITING])
            if (
                isinstance(sampler, optuna.samplers.GridSampler)
                and not waiting
                and sampler.is_exhausted(self.study)
            ):
                say("The grid is complete.")
                return
            self.study.optimize(self._trial, 1, catch=UserError, callbacks=[lambda _, done: after_each(done)])

    def _queue_what_is_owed(self) -> None:
        """Queue the starting settings, and the trials that were cut off."""
        optuna.storages.fail_stale_trials(self.study)
        trials = self.study.get_trials(False)
        if not any(map(is_start, trials)):
            self.study.enqueue_trial(space.as_params(self.dimensions, self.start), {"start": True})
        repeated = {trial.user_attrs.get("repeats") for trial in trials}
        for trial in trials:
            drawn = is_start(trial) or trial.params.keys() >= self.dimensions.keys()
            # Settings that a kill has cut off twice may be its cause, by using up the memory.
            fatal = "repeats" in trial.user_attrs and "status" not in trial.user_attrs
            if _was_cut(trial) and drawn and not fatal and trial.number not in repeated:
                self.study.enqueue_trial(trial.params, {"start": is_start(trial), "repeats": trial.number})

    @property
    def best(self) -> FrozenTrial | None:
        return self.study.best_trial if self.study.get_trials(False, [TrialState.COMPLETE]) else None

    def config(self, changes: Tree, seed: int) -> Config:
        group = self.base.wandb.group or self.directory.resolve().name
        return changed(self.base, {**changes, "seed": seed, "wandb.group": group})

    def _trial(self, trial: optuna.Trial) -> float:
        try:
            changes = self._draw(trial)
            return fmean(self._seed(trial, changes, index) for index in range(len(self.options.seeds)))
        except optuna.TrialPruned:
            raise
        except BaseException as error:
            trial.set_user_attr("status", _status(error))
            raise

    def _draw(self, trial: optuna.Trial) -> Tree:
        """Return what the trial changes."""
        if not trial.user_attrs.get("start"):
            drawn = self._fitting(space.draw(self.dimensions, trial))
            trial.set_user_attr("settings", drawn)
            return drawn
        if space.as_params(self.dimensions, self.start):  # Drawing records them for the sampler.
            space.draw(self.dimensions, trial)
        trial.set_user_attr("settings", self.start)
        return {}

    def _fitting(self, drawn: Tree) -> Tree:
        """A batch cannot be larger than the rollout that it is drawn from."""
        settings = flatten(plain(self.base)) | drawn
        rollout = (settings.get("algo.n_steps") or math.inf) * self._agents
        if self.base.algo.off_policy or not (settings.get("algo.batch_size") or 0) > rollout:
            return drawn
        return drawn | {"algo.batch_size": rollout}

    def _seed(self, trial: optuna.Trial, changes: Tree, index: int) -> float:
        seed, pruned = self.options.seeds[index], False

        def should_stop(episode: int, mean: float) -> bool:
            nonlocal pruned
            step = index * (self.base.episodes or MOST_EPISODES) + episode
            trial.report(-mean if self.options.objective == "time" else mean, step)
            pruned = bool(changes) and trial.should_prune()
            return pruned

        directory = self.directory / f"trial-{trial.number}" / f"seed-{seed}"
        value = measure(self.config(changes, seed), directory, self.options.objective, should_stop)
        if pruned:
            raise optuna.TrialPruned
        return value


def _status(error: BaseException) -> str:
    if isinstance(error, KeyboardInterrupt):
        return "interrupted"
    return "diverged" if isinstance(error, Diverged) else f"failed: {error}"


# MERGED: The best trials meet the starting settings on seeds that played no part in choosing them.


class HeadToHead(NamedTuple):
    """These are a finalist's values and those of the starting settings, seed by seed up to its first loss."""

    trial: FrozenTrial
    values: list[float]
    starting_values: list[float]
    won: bool


class Confirmation:
    def __init__(self, search: Search) -> None:
        self.search = search
        options = search.options
        self._sign = -1 if options.objective == "time" else 1
        after = ((max(options.seeds) + 1000 + step) % 2**31 for step in range(2**31))
        unseen = (seed for seed in after if seed not in options.seeds)
        self.seeds = [next(unseen) for _ in range(options.fresh_seeds)]

    def finalists(self) -> list[FrozenTrial]:
        """Return the best trials, of those that beat the starting settings in the search."""
        complete = self.search.study.get_trials(False, [TrialState.COMPLETE])
        bar = max(map(self._merit, filter(is_start, complete)), default=-math.inf)
        ahead = sorted((t for t in complete if self._merit(t) > bar), key=self._merit, reverse=True)
        distinct: dict[str, FrozenTrial] = {}
        for trial in ahead:
            if trial.user_attrs["settings"] != self.search.start:
                distinct.setdefault(repr(trial.user_attrs["settings"]), trial)
        return list(distinct.values())[: self.search.options.finalists or min(max(len(complete) // 6, 1), 3)]

    def _merit(self, trial: FrozenTrial) -> float:
        return self._sign * (trial.value or 0.0)

    def contests(self) -> Iterator[HeadToHead]:
        with filelock.FileLock(self.search.directory / ".final.lock"):  # Another worker may be at it.
            yield from map(self._compare, self.finalists())

    def _compare(self, trial: FrozenTrial) -> HeadToHead:
        values, starting_values = [], []
        for seed in self.seeds:
            starting_values.append(self._value("start", {}, seed))
            values.append(self._value(f"trial-{trial.number}", trial.user_attrs["settings"], seed))
            if self._sign * values[-1] <= self._sign * starting_values[-1]:
                return HeadToHead(trial, values, starting_values, won=False)
        return HeadToHead(trial, values, starting_values, won=True)

    def winner(self, contests: list[HeadToHead]) -> HeadToHead | None:
        return max(
            (contest for contest in contests if contest.won),
            key=lambda d: self._sign * fmean(d.values),
            default=None,
        )

    def _value(self, who: str, changes: Tree, seed: int) -> float:
        """Measure a value once, and keep it in the study. A run without a score has the worst value."""
        search, name = self.search, f"final/{who}/seed-{seed}"
        if name not in search.study.user_attrs:
            config, directory = search.config(changes, seed), files.unused(search.directory / name)
            try:
                search.study.set_user_attr(name, measure(config, directory, search.options.objective))
            except (Diverged, NeverReached):
                search.study.set_user_attr(name, None)
        value: float | None = search.study.user_attrs[name]
        return -self._sign * math.inf if value is None else value
