"""An Optuna study over training runs, stored so that it restarts and takes several workers."""

import contextlib
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from statistics import fmean

import filelock
import optuna
from optuna.trial import FrozenTrial, TrialState
from sqlalchemy import URL

from ..config.commands import Tune
from ..config.resolve import OPERATIONAL, changed
from ..config.schema import Config, plain
from ..config.tree import Tree, flatten, within
from ..errors import Diverged, UserError
from ..runs.writer import RunWriter
from ..scoring import Episode
from ..train.session import train
from . import space

NEVER = 1e6
"""The seconds of a run that misses the threshold, less its best score so that nearer misses rank higher."""


class Search:
    def __init__(self, base: Config, dimensions: space.Space, options: Tune, directory: Path) -> None:
        self.base, self.dimensions, self.options, self.directory = base, dimensions, options, directory
        if options.trials:  # one step finds mistakes, and keeps start-up out of the first trial's time
            rehearsal = changed(base, {"max_env_steps": 1, "wandb.mode": "disabled", "console": "quiet"})
            with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(None):
                train(rehearsal, scratch)
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        warnings.filterwarnings("ignore", category=optuna.exceptions.ExperimentalWarning)
        directory.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(directory / ".lock"):
            self.study = self._open()

    def _open(self) -> optuna.Study:
        options = self.options
        samplers = {
            "tpe": lambda: optuna.samplers.TPESampler(multivariate=True, constant_liar=True),
            "random": optuna.samplers.RandomSampler,
            "grid": lambda: optuna.samplers.GridSampler(space.grid(self.dimensions)),
        }
        url = URL.create("sqlite", database=str(self.directory / "study.db")).render_as_string()
        # By its heartbeat, the trial of a worker that was killed is marked as failed.
        storage = optuna.storages.RDBStorage(url, {"connect_args": {"timeout": 60}}, heartbeat_interval=60)
        study = optuna.create_study(
            storage=storage,
            study_name="sb3_control",
            load_if_exists=True,
            direction="maximize" if options.objective == "score" else "minimize",
            sampler=samplers[options.sampler](),  # type: ignore[operator]
            pruner=optuna.pruners.MedianPruner(n_warmup_steps=3)
            if options.prune
            else optuna.pruners.NopPruner(),
        )
        settings = flatten(plain(self.base))
        terms = {key: value for key, value in settings.items() if not within(key, (*OPERATIONAL, "seed"))}
        terms |= {"episodes": self.base.episodes, "objective": options.objective, "seeds": options.seeds}
        terms |= {f"search.{key}": repr(dimension) for key, dimension in self.dimensions.items()}
        before = study.user_attrs.get("terms", terms)
        for key in sorted(key for key in {*before, *terms} if key in before or key.startswith("search.")):
            if before.get(key) != terms.get(key):
                raise UserError(
                    f"The study in {self.directory} has {key}={before.get(key)}. Choose another study=DIR."
                )
        study.set_user_attr("terms", terms)
        return study

    def run(self, after_each: Callable[[FrozenTrial], None]) -> None:
        sampler = self.study.sampler
        if isinstance(sampler, optuna.samplers.GridSampler) and sampler.is_exhausted(self.study):
            print("The grid is complete.")
            return
        self.study.optimize(
            self._trial, self.options.trials, catch=UserError, callbacks=[lambda _, done: after_each(done)]
        )

    @property
    def best(self) -> FrozenTrial | None:
        return self.study.best_trial if self.study.get_trials(False, [TrialState.COMPLETE]) else None

    def _trial(self, trial: optuna.Trial) -> float:
        settings = space.draw(self.dimensions, trial)
        trial.set_user_attr("settings", settings)
        try:
            value = fmean(self._seed(trial, settings, index) for index in range(len(self.options.seeds)))
        except UserError as error:
            trial.set_user_attr("status", "diverged" if isinstance(error, Diverged) else f"failed: {error}")
            raise
        except KeyboardInterrupt:
            trial.set_user_attr("status", "interrupted")
            self.study.enqueue_trial(trial.params)
            raise
        return value

    def _seed(self, trial: optuna.Trial, settings: Tree, index: int) -> float:
        seed, by_time, rows = self.options.seeds[index], self.options.objective == "time", []
        threshold, pruned = self.base.env.solve_score or 0.0, False

        def watch(row: Episode) -> bool:
            nonlocal pruned
            rows.append(row)
            if by_time and row.score >= threshold:
                return True
            progress = fmean(row.score for row in rows)
            trial.report(-progress if by_time else progress, index * self.base.episodes + row.episode)
            pruned = trial.should_prune()
            return pruned

        directory = self.directory / f"trial-{trial.number}" / f"seed-{seed}"
        group = self.base.wandb.group or self.directory.name
        train(changed(self.base, {**settings, "seed": seed, "wandb.group": group}), directory, watch=watch)
        with RunWriter(directory) as run:
            run.drop_checkpoints()
        if pruned:
            raise optuna.TrialPruned
        if not rows:
            raise UserError("No episode ended within max_env_steps.")
        if by_time:
            return (
                rows[-1].wall_seconds
                if rows[-1].score >= threshold
                else NEVER - max(row.score for row in rows)
            )
        return fmean(row.score for row in rows)
