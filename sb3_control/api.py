"""All that the commands do, as functions. ``sb3_control`` exports them."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from . import functions, request, scenes, wrappers
from .config.commands import Enjoy, PolicyFile
from .config.schema import Config
from .config.tree import validate
from .diagnosis.afterwards import Diagnosis, diagnosis_of
from .evaluation.policies import as_policy, read_policy
from .evaluation.policy import Policy
from .evaluation.task import choose_env
from .evaluation.watch import Evaluation, OnEpisode, watch
from .functions import EnvFunction
from .report.card import card
from .request import Override
from .runs import directory
from .train import starts

if TYPE_CHECKING:
    from stable_baselines3.common.base_class import BaseAlgorithm
    from stable_baselines3.common.type_aliases import MaybeCallback

__all__ = [
    "Diagnosis",
    "Evaluation",
    "Run",
    "configure",
    "diagnose_run",
    "evaluate",
    "fit",
    "load_policy",
    "make_env",
    "open_run",
]


class Run(directory.Run):
    """A run directory: ``path``, ``summary``, ``config()`` and ``scores()``. A notebook shows its curve."""

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return (
            f"<Run {self.path}: {self.summary.get('status')} after {self.summary.get('episodes')} episode(s)>"
        )

    def _repr_html_(self) -> str:
        return card(self)


def configure(
    *overrides: Override, config_dir: str | Path | None = None, env: EnvFunction | None = None
) -> Config:
    """The checked config that the training command would use with these overrides."""
    config = request.read(overrides, config_dir, env).config()
    functions.bind(config.env, env)
    return config


def fit(
    *overrides: Override,
    run_dir: str | Path | None = None,
    callback: "MaybeCallback" = None,
    env: EnvFunction | None = None,
    config_dir: str | Path | None = None,
) -> Run:
    """Train as the command does. An interrupt writes a checkpoint, and is then raised.

    :param run_dir: by default a new directory under ``outputs/``
    :param callback: as in SB3's ``learn``
    :param env: a function that returns a Gymnasium env, to train on in place of a named task
    """
    asked = request.read(overrides, config_dir, env)
    config = starts.with_account(asked.config(), asked.overrides)
    functions.bind(config.env, env)
    if run_dir is not None:
        starts.check_place(config, run_dir)
    path = asked.run_directory(config) if run_dir is None else Path(run_dir).expanduser()
    return Run(starts.launch(config, path, callback, asked.overrides or None))


def open_run(path: str | Path | Run) -> Run:
    """Read a run directory. That runs none of the code that it may name."""
    return Run(Path(path))


def diagnose_run(path: str | Path | Run, *, trust: bool = False) -> Diagnosis:
    """Why a run does not learn. It changes nothing in the run.

    :param trust: a run without findings of its own is played, which needs this if it names code
    """
    return diagnosis_of(directory.Run(Path(path)), trust)


def load_policy(
    path: str | Path | Run,
    *,
    checkpoint: str = "best",
    trust: bool = False,
    layers: str | Sequence[str] | None = None,
    normalizer: str | Path | None = None,
) -> Policy:
    """The policy of a run directory, a course actor's ``state_dict``, an SB3 zip or an ONNX file.

    :param trust: an SB3 zip needs it, and so does a run that names code
    :param layers: what an actor runs, as in ``"fc1,relu,fc2,tanh"``; by default that is assumed and printed
    :param normalizer: an SB3 zip's ``VecNormalize`` file, or ``"none"``; by default the one beside it
    """
    given = {
        "checkpoint": checkpoint,
        "trust": trust,
        "layers": layers,
        "normalizer": normalizer and str(normalizer),
    }
    return read_policy(Path(path).expanduser(), validate(PolicyFile, given))


def evaluate(
    policy: "Policy | BaseAlgorithm | Callable[[wrappers.Array], wrappers.Array]",
    *overrides: Override,
    episodes: int = 5,
    seed: int | None = None,
    deterministic: bool = True,
    render: bool = False,
    video: str | Path | None = None,
    video_steps: int | None = None,
    on_episode: OnEpisode | None = None,
    env: EnvFunction | None = None,
    config_dir: str | Path | None = None,
) -> Evaluation:
    """Play episodes on the task of the policy's own run, or on the one that the overrides choose.

    :param policy: a ``Policy``, an SB3 model, or a function from a batch of raw observations to actions
    :param seed: by default one that the policy was neither trained nor chosen on
    :param render: show a window in real time
    :param video: a .gif or .mp4 file for the first ``video_steps`` steps; by default, for up to 500 and 2 MB
    """
    settings = {"episodes": episodes, "seed": seed, "deterministic": deterministic, "render": render}
    asked, actor = request.read(overrides, config_dir, env), as_policy(policy)
    settings |= {key: asked.values[key] for key in asked.keys & {"episodes", "seed"}}
    options = validate(Enjoy, settings | {"video": video and str(video), "video_steps": video_steps})
    task = choose_env(actor, asked.values["env"], asked.task_keys, options)
    functions.bind(task, env)
    scenes.check_scene(task)
    rows = watch(task, actor, options, on_episode)
    return Evaluation([row.score for row in rows], task.backend, actor.features)


def make_env(*overrides: Override, config_dir: str | Path | None = None) -> "wrappers.SceneVecEnv":
    """The task as an SB3 ``VecEnv``, with raw observations and rewards. The caller closes it."""
    config = configure(*overrides, config_dir=config_dir)
    scenes.check_scene(config.env)
    env = wrappers.SceneVecEnv(scenes.open_scene(config.env, config.seed))
    env.seed(config.seed)
    return env
