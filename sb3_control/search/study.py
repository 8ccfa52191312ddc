"""Optuna study over training runs, and validation of its best trials on fresh seeds.

The study is stored on disk, so it can be resumed and shared by several workers.
"""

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
from optuna.pruners import MedianPruner, NopPruner
from optuna.samplers import GridSampler, RandomSampler, TPESampler
from optuna.trial import FrozenTrial, TrialState
from sqlalchemy import URL, exc

from ..config.commands import Tune
from ..config.fields import Tree, flatten
from ..config.resolve import set_options
from ..config.schema import Config, to_dict
from ..errors import Diverged, UserError
from ..runs.directory import Run
from ..train.launch import train
from ..train.plan import Plan
from ..utils import files
from ..utils.terminal import say
from ..wrappers import AgentSpec
from . import space
from .measure import CurriculumUnfinished, measure_run

MAX_EPISODES = 10**7
"""Offset between the pruner steps of a trial's seeds, when the budget is in env steps."""
CONTINUOUS_ONLY = {"algo.policy_kwargs.log_std_init", "algo.target_entropy"}


def is_start(trial: FrozenTrial) -> bool:
    """Return whether the trial uses the starting settings."""
    return bool(trial.user_attrs.get("start"))


def _was_interrupted(trial: FrozenTrial) -> bool:
    """Return whether the trial was ended by Ctrl-C, or by a kill, which leaves no status."""
    return trial.state == TrialState.FAIL and trial.user_attrs.get("status", "interrupted") == "interrupted"


def dry_run(config: Config) -> tuple[int, AgentSpec]:
    """Train silently in a temporary directory, and return the number of agents and their spec."""
    with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(None):
        run = Run(train(Plan(config), scratch))
        return int(run.meta["num_agents"]), AgentSpec.from_state(run.policy("last")["layout"])


class Search:
    """Optuna study in which each trial trains on every seed.

    :param base: the config with the starting settings
    :param dimensions: the search space, from which dimensions that have no effect are dropped
    :param options: the options of the ``tune`` command
    :param directory: where the study and its runs are stored
    """

    def __init__(self, base: Config, dimensions: space.Space, options: Tune, directory: Path) -> None:
        self.base = base
        self.options = options
        self.directory = directory
        inactive = space.find_inactive(dimensions, base)
        if options.trials:  # One step catches errors early, and keeps start-up out of the first trial's time.
            one_step = set_options(base, {"max_env_steps": 1, "wandb.mode": "disabled", "console": "quiet"})
            self._num_agents, spec = dry_run(one_step)
            if not spec.continuous:
                for key in sorted(CONTINUOUS_ONLY & dimensions.keys() - inactive.keys()):
                    inactive[key] = "continuous actions"
                    say(f"{key} is not searched: it has no effect without continuous actions.")
        self.dimensions = {key: dimension for key, dimension in dimensions.items() if key not in inactive}
        if not self.dimensions:
            raise UserError("The search space is empty. Add to it, as in +search.algo.gamma=[0.9,0.99].")
        settings = flatten(to_dict(base))
        self.start = {key: settings.get(key) for key in self.dimensions}
        optuna.logging.set_verbosity(optuna.logging.CRITICAL)
        warnings.filterwarnings("ignore", category=optuna.exceptions.ExperimentalWarning)
        directory.mkdir(parents=True, exist_ok=True)
        self.lock = filelock.FileLock(directory / ".lock")
        with self.lock:
            self.study = self._open_study()
            if "objective" not in options.model_fields_set:  # An existing study keeps its objective.
                stored = self.study.user_attrs.get("terms", {}).get("objective")
                self.options = options = options.model_copy(update={"objective": stored or options.objective})
            terms = space.get_terms(base, dimensions, options)
            space.check_terms(self.study.user_attrs.get("terms", terms), terms, directory)
            if not base.trust:
                self._check_trials(dimensions, settings)
            self.study.set_user_attr("terms", terms)

    def _check_trials(self, dimensions: space.Space, base: Tree) -> None:
        """Reject stored settings outside the space, since training them again could run code."""
        for trial in self.study.get_trials(False):
            for key, value in trial.user_attrs.get("settings", {}).items():
                dimension = dimensions.get(key, [])
                is_number = isinstance(value, int | float) and (dimension or key == "algo.batch_size")
                if not (is_number or value == base.get(key) or value in space.get_grid_values(dimension)):
                    raise UserError(
                        f"Trial {trial.number} of {self.directory} has {key}={value!r:.200}, which is not in "
                        "the search space and may run code. If you trust the study, add trust=true."
                    )

    def _open_study(self) -> optuna.Study:
        options, path = self.options, self.directory / "study.db"
        samplers = {
            # With group=True, TPE learns from the other trials even if the first lies outside the space.
            "tpe": lambda: TPESampler(multivariate=True, group=True, constant_liar=True),
            "random": RandomSampler,
            "grid": lambda: GridSampler(space.make_grid(self.dimensions)),
        }
        pruner = MedianPruner(n_warmup_steps=3) if options.prune else NopPruner()
        url = URL.create("sqlite", database=str(path)).render_as_string()
        try:
            # The heartbeat lets Optuna mark the trial of a killed worker as failed.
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
        """Run ``options.trials`` more trials, or fewer if the grid is exhausted first."""
        sampler = self.study.sampler
        callbacks = [lambda _, trial: after_each(trial)]
        for _ in range(self.options.trials):
            with self.lock:
                self._enqueue_pending()
            waiting = self.study.get_trials(False, [TrialState.WAITING])
            if isinstance(sampler, GridSampler) and not waiting and sampler.is_exhausted(self.study):
                say("The grid is complete.")
                return
            self.study.optimize(self._run_trial, 1, catch=UserError, callbacks=callbacks)

    def _enqueue_pending(self) -> None:
        """Enqueue the starting settings and any interrupted trials, unless that was done before."""
        optuna.storages.fail_stale_trials(self.study)
        trials = self.study.get_trials(False)
        if not any(map(is_start, trials)):
            self.study.enqueue_trial(space.to_params(self.dimensions, self.start), {"start": True})
        repeated = {trial.user_attrs.get("repeats") for trial in trials}
        for trial in trials:
            has_params = is_start(trial) or trial.params.keys() >= self.dimensions.keys()
            # Settings that were killed twice may be the cause, for example by running out of memory.
            killed_twice = "repeats" in trial.user_attrs and "status" not in trial.user_attrs
            if _was_interrupted(trial) and has_params and not killed_twice and trial.number not in repeated:
                self.study.enqueue_trial(trial.params, {"start": is_start(trial), "repeats": trial.number})

    @property
    def best(self) -> FrozenTrial | None:
        return self.study.best_trial if self.study.get_trials(False, [TrialState.COMPLETE]) else None

    def make_config(self, changes: Tree, seed: int) -> Config:
        """Return the config of one run, in the W&B group of the study."""
        group = self.base.wandb.group or self.directory.resolve().name
        return set_options(self.base, {**changes, "seed": seed, "wandb.group": group})

    def _run_trial(self, trial: optuna.Trial) -> float:
        """Return the mean value over the seeds. If the trial fails, record why."""
        try:
            changes = self._sample_changes(trial)
            return fmean(self._run_seed(trial, changes, index) for index in range(len(self.options.seeds)))
        except optuna.TrialPruned:
            raise
        except BaseException as error:
            trial.set_user_attr("status", _get_status(error))
            raise

    def _sample_changes(self, trial: optuna.Trial) -> Tree:
        """Sample and record the trial's settings, and return its changes to the base config."""
        if not trial.user_attrs.get("start"):
            sampled = self._clip_batch_size(space.sample(self.dimensions, trial))
            trial.set_user_attr("settings", sampled)
            return sampled
        if space.to_params(self.dimensions, self.start):  # Sampling records them for the sampler.
            space.sample(self.dimensions, trial)
        trial.set_user_attr("settings", self.start)
        return {}

    def _clip_batch_size(self, sampled: Tree) -> Tree:
        """Limit an on-policy batch size to the size of the rollout."""
        settings = flatten(to_dict(self.base)) | sampled
        rollout = (settings.get("algo.n_steps") or math.inf) * self._num_agents
        if self.base.algo.off_policy or not (settings.get("algo.batch_size") or 0) > rollout:
            return sampled
        return sampled | {"algo.batch_size": rollout}

    def _run_seed(self, trial: optuna.Trial, changes: Tree, index: int) -> float:
        """Train on the seed at ``index``, reporting each episode to the pruner, and return the value."""
        seed, pruned = self.options.seeds[index], False

        def should_stop(episode: int, mean: float) -> bool:
            nonlocal pruned
            step = index * (self.base.episodes or MAX_EPISODES) + episode
            # The time objective is minimized, so a higher score must be reported as a lower value.
            trial.report(-mean if self.options.objective == "time" else mean, step)
            pruned = bool(changes) and trial.should_prune()  # Never prune the starting settings.
            return pruned

        directory = self.directory / f"trial-{trial.number}" / f"seed-{seed}"
        value = measure_run(self.make_config(changes, seed), directory, self.options.objective, should_stop)
        if pruned:
            raise optuna.TrialPruned
        return value


def _get_status(error: BaseException) -> str:
    if isinstance(error, KeyboardInterrupt):
        return "interrupted"
    return "diverged" if isinstance(error, Diverged) else f"failed: {error}"


class Matchup(NamedTuple):
    """Values of a finalist and of the starting settings, per seed, up to the finalist's first loss."""

    trial: FrozenTrial
    values: list[float]
    starting_values: list[float]
    won: bool


class Confirmation:
    """Comparison of the best trials with the starting settings, on seeds that the search did not use."""

    def __init__(self, search: Search) -> None:
        self.search = search
        options = search.options
        self._sign = -1 if options.objective == "time" else 1
        candidates = ((max(options.seeds) + 1000 + step) % 2**31 for step in range(2**31))
        unseen = (seed for seed in candidates if seed not in options.seeds)
        self.seeds = [next(unseen) for _ in range(options.fresh_seeds)]

    def get_finalists(self) -> list[FrozenTrial]:
        """Return the best distinct trials among those that beat the starting settings in the search.

        Their number is ``options.finalists``, or else a sixth of the complete trials, from one to three.
        """
        complete = self.search.study.get_trials(False, [TrialState.COMPLETE])
        baseline = max(map(self._fitness, filter(is_start, complete)), default=-math.inf)
        better = sorted((t for t in complete if self._fitness(t) > baseline), key=self._fitness, reverse=True)
        distinct: dict[str, FrozenTrial] = {}
        for trial in better:
            if trial.user_attrs["settings"] != self.search.start:
                distinct.setdefault(repr(trial.user_attrs["settings"]), trial)
        return list(distinct.values())[: self.search.options.finalists or min(max(len(complete) // 6, 1), 3)]

    def _fitness(self, trial: FrozenTrial) -> float:
        """Return the trial's value, signed so that higher is better."""
        return self._sign * (trial.value or 0.0)

    def compare_finalists(self) -> Iterator[Matchup]:
        with filelock.FileLock(self.search.directory / ".final.lock"):  # Another worker may be comparing.
            yield from map(self._compare, self.get_finalists())

    def _compare(self, trial: FrozenTrial) -> Matchup:
        values, starting_values = [], []
        for seed in self.seeds:
            starting_values.append(self._evaluate("start", {}, seed))
            values.append(self._evaluate(f"trial-{trial.number}", trial.user_attrs["settings"], seed))
            if self._sign * values[-1] <= self._sign * starting_values[-1]:
                return Matchup(trial, values, starting_values, won=False)
        return Matchup(trial, values, starting_values, won=True)

    def pick_winner(self, matchups: list[Matchup]) -> Matchup | None:
        """Return the best of the finalists that won on every seed, if any."""
        won = [matchup for matchup in matchups if matchup.won]
        return max(won, key=lambda matchup: self._sign * fmean(matchup.values), default=None)

    def _evaluate(self, label: str, changes: Tree, seed: int) -> float:
        """Return a run's value, cached in the study. A run without a score gets the worst value."""
        search, name = self.search, f"final/{label}/seed-{seed}"
        if name not in search.study.user_attrs:
            config, directory = search.make_config(changes, seed), files.unused_path(search.directory / name)
            try:
                search.study.set_user_attr(name, measure_run(config, directory, search.options.objective))
            except (Diverged, CurriculumUnfinished):
                search.study.set_user_attr(name, None)
        value: float | None = search.study.user_attrs[name]
        return -self._sign * math.inf if value is None else value
