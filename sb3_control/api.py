"""Whatever a command does, one of these functions does. ``sb3_control`` exports them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from . import envs, wrappers
from .config.commands import Compare, Enjoy, Export, PolicyFile
from .config.fields import validate
from .config.schema import Config
from .diagnosis.finished_run import Diagnosis, build_diagnosis
from .envs import EnvFunction
from .errors import UserError
from .evaluation.episodes import Evaluation, OnEpisode, watch
from .evaluation.task import choose_env, infer_layers_on_builtin, tried
from .policy.export import check_export, export
from .policy.load import as_policy, read_policy
from .policy.policy import Policy
from .report import groups
from .report.render import render_card
from .report.write import Comparison, check_report_dir, evaluate_group, read_runs, write_report
from .runs import directory
from .search.tuning import Tuning, tune
from .train.launch import train
from .train.request import Override, read_request, read_search_request
from .train.session import Hooks

if TYPE_CHECKING:
    from stable_baselines3.common.base_class import BaseAlgorithm
    from stable_baselines3.common.type_aliases import MaybeCallback


class Run(directory.Run):
    """This is a run directory: ``path``, ``summary``, ``config()`` and ``scores()``.

    A notebook shows its curve.
    """

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return (
            f"<Run {self.path}: {self.summary.get('status')} after {self.summary.get('episodes')} episode(s)>"
        )

    def _repr_html_(self) -> str:
        return render_card(self)


def configure(
    *overrides: Override, config_dir: str | Path | None = None, env: EnvFunction | None = None
) -> Config:
    """Return the checked config that the training command would use with these overrides."""
    config = read_request(overrides, config_dir, env).plan().config
    envs.bind(config.env, env)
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
    :param env: the task: a vector env, or a function that returns one or a Gymnasium env
    """
    asked = read_request(overrides, config_dir, env)
    plan = asked.plan().with_wandb_settings(asked.overrides)
    envs.bind(plan.config.env, env)
    if wrappers.is_vector_env(env) and (plan.config.eval.every or plan.config.wandb.video is True):
        raise UserError("Evaluating or filming would reset this vector env. Give a function that makes one.")
    if run_dir is not None:
        plan.check_place(run_dir)
    path = asked.run_directory(plan.config) if run_dir is None else Path(run_dir).expanduser()
    return Run(train(plan, path, Hooks(callback), asked.overrides or None))


def open_run(path: str | Path | Run) -> Run:
    """Read a run directory. That runs none of the code that it may name."""
    return Run(Path(path))


def diagnose_run(path: str | Path | Run, *, trust: bool = False) -> Diagnosis:
    """Return why a run does not learn. It changes nothing in the run.

    :param trust: a run without findings of its own is played, which needs this if it names code
    """
    return build_diagnosis(directory.Run(Path(path)), trust)


def load_policy(
    path: str | Path | Run,
    *,
    checkpoint: str = "best",
    trust: bool = False,
    behavior: str | None = None,
    layers: str | Sequence[str] | None = None,
    normalizer: str | Path | None = None,
) -> Policy:
    """Return the policy of a run directory, a course actor's ``state_dict``, an SB3 zip or an ONNX file.

    :param trust: an SB3 zip needs it, and so does a run that names code
    :param behavior: the one that is meant, if the run has several
    :param layers: what an actor runs, as in ``"fc1,relu,fc2,tanh"``; by default a trial on its task tells
    :param normalizer: an SB3 zip's ``VecNormalize`` file, or ``"none"``; by default the one beside it
    """
    given = {
        "checkpoint": checkpoint,
        "trust": trust,
        "behavior": behavior,
        "layers": layers,
        "normalizer": normalizer and str(normalizer),
    }
    return infer_layers_on_builtin(read_policy(Path(path).expanduser(), validate(PolicyFile, given)))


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
    asked, actor = read_request(overrides, config_dir, env), as_policy(policy)
    settings |= {key: asked.values[key] for key in asked.keys & {"episodes", "seed"}}
    options = validate(Enjoy, settings | {"video": video and str(video), "video_steps": video_steps})
    task = choose_env(actor, asked.values["env"], asked.env_keys, options)
    envs.bind(task, env)
    envs.check_scene(task)
    rows, info, returns = watch(task, tried(actor, task), options, on_episode)
    return Evaluation([row.score for row in rows], task.backend, actor.features, info, returns)


@dataclass(frozen=True)
class Exported:
    """This describes a file that ``export_policy`` has written."""

    path: Path
    error: float
    """Its actions differ from the policy's by this much, or in this share if they are whole numbers."""
    notes: list[str]

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return "\n".join(self.notes)


def export_policy(
    source: str | Path | Run,
    out: str | Path,
    *,
    format: str = "plain",
    deterministic: bool = False,
    checkpoint: str = "best",
    trust: bool = False,
    behavior: str | None = None,
    sensors: Sequence[int | Sequence[int]] | None = None,
    engine: str | None = None,
    layers: str | Sequence[str] | None = None,
    normalizer: str | Path | None = None,
) -> Exported:
    """Write what ``load_policy`` takes as one ``.onnx`` or ``.zip`` file, if that acts as the policy does.

    :param format: ``mlagents`` gives the model that Unity runs
    :param deterministic: for Unity, make the default outputs deterministic too; other formats always are
    :param sensors: for Unity, the sensors' shapes; by default the run's
    :param engine: for Unity and a buffer sensor, ``sentis`` or ``barracuda``; by default the run's player's
    """
    given = {"format": format, "checkpoint": checkpoint, "trust": trust, "sensors": sensors, "engine": engine}
    given |= {"behavior": behavior, "layers": layers, "normalizer": normalizer and str(normalizer)}
    options = validate(Export, given | {"deterministic": deterministic})
    source, out = Path(source).expanduser(), Path(out).expanduser()
    check_export(source, out, options)

    return Exported(out, *export(infer_layers_on_builtin(read_policy(source, options)), source, out, options))


def compare_runs(
    runs: str | Path | Run | Sequence[str | Path | Run],
    *,
    out: str | Path | None = None,
    episodes: int = 5,
    trust: bool = False,
) -> Comparison:
    """Compare every run below these directories, and write a table, plots and a report.

    :param out: by default ``comparison/`` in the first directory
    :param episodes: a report on one group plays so many without noise for each seed
    :param trust: also play a run that names code
    """
    named = [runs] if isinstance(runs, str | Path | Run) else runs
    options = validate(Compare, {"episodes": episodes, "trust": trust})
    roots = [Path(root).expanduser() for root in named]
    records = read_runs(roots)
    folder = Path(out).expanduser() if out else roots[0] / "comparison"
    check_report_dir(folder)
    found = groups.group(records)
    return write_report(found, folder, evaluate_group(found[0], options) if len(found) == 1 else None)


def tune_settings(
    *overrides: Override,
    config_dir: str | Path | None = None,
    env: EnvFunction | None = None,
    **options: object,
) -> Tuning:
    """Search for better settings with Optuna, as the command ``tune`` does.

    :param options: the command's own, such as ``trials``, ``seeds`` and ``study``; overrides may set them too
    """
    asked = read_search_request([*overrides, options], config_dir, env)
    return tune(asked.values, asked.overrides, env)


def make_env(*overrides: Override, config_dir: str | Path | None = None) -> "wrappers.SceneVecEnv":
    """Return the task as an SB3 ``VecEnv``, with raw observations and rewards. The caller closes it."""
    config = configure(*overrides, config_dir=config_dir)
    envs.check_scene(config.env)
    env = wrappers.SceneVecEnv(envs.open_scene(config.env, config.seed))
    env.seed(config.seed)
    return env
