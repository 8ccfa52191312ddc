"""The Python API, with a function for each command. ``sb3_control`` exports all of it."""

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
from .errors import UserError, plural
from .evaluation.episodes import Evaluation, OnEpisode, play_episodes
from .evaluation.task import choose_env, infer_layers, infer_layers_on_builtin
from .policy.export import check_export, export
from .policy.load import as_policy, read_policy
from .policy.policy import Policy
from .report import groups
from .report.render import render_card
from .report.write import (
    Comparison,
    check_report_dir,
    evaluate_group,
    evaluate_records,
    read_runs,
    write_report,
)
from .runs import directory
from .search.tuning import Tuning, tune
from .train.launch import train
from .train.request import Override, read_request, read_search_request
from .train.session import Hooks

if TYPE_CHECKING:
    from stable_baselines3.common.base_class import BaseAlgorithm
    from stable_baselines3.common.type_aliases import MaybeCallback


class Run(directory.Run):
    """A run directory, as returned by :func:`fit` and :func:`open_run`.

    It has ``path``, ``summary``, ``config()`` and ``behaviors()``. The tables ``scores()``, ``metrics()``,
    ``evaluations()`` and ``info()`` can be passed to ``pandas.DataFrame``. A run can be used as a path,
    and a notebook displays its learning curve.

    :param path: the run directory

    Example:
        >>> from sb3_control import fit
        >>> run = fit("algo=a2c", "env=CartPole-v1", "episodes=1", "console=quiet")
        >>> run.summary["status"], len(run.scores())
        ('finished', 1)
    """

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        status, episodes = self.summary.get("status"), self.summary.get("episodes", 0)
        return f"<Run {self.path}: {status} after {plural(episodes, 'episode')}>"

    def _repr_html_(self) -> str:
        return render_card(self)


def configure(
    *overrides: Override, config_dir: str | Path | None = None, env: EnvFunction | None = None
) -> Config:
    """Compose and validate a config as the training command does, without importing torch.

    :param overrides: command-line strings such as ``"algo=ppo"``, or dicts from dotted keys to Python
        values. Later ones win. The first may be a ``Config`` to start from
    :param config_dir: an additional directory of config files, like ``--config-dir``
    :param env: a Gymnasium id; a Gymnasium env, a vector env or a PettingZoo parallel env; or a function
        that takes ``env.kwargs`` and returns one of those envs
    :return: the config, with every option as a typed attribute
    :raises UserError: if an option is unknown or has an invalid value

    Example:
        >>> from sb3_control import configure
        >>> config = configure("algo=ppo", {"algo.gamma": 0.95})
        >>> config.algo.name, config.algo.gamma
        ('ppo', 0.95)
    """
    config = read_request(overrides, config_dir, env).plan().config
    envs.register_function(config.env, env)
    return config


def fit(
    *overrides: Override,
    run_dir: str | Path | None = None,
    callback: "MaybeCallback" = None,
    env: EnvFunction | None = None,
    config_dir: str | Path | None = None,
) -> Run:
    """Train an agent as the training command does. The override ``"resume=DIR"`` continues a run.

    :param overrides: command-line strings or dicts, as in :func:`configure`
    :param run_dir: where to write the run; by default a new directory under ``outputs/``
    :param callback: SB3 callback(s), as in ``model.learn``
    :param env: an id, an env, or a function that returns one, as in :func:`configure`
    :param config_dir: an additional directory of config files, like ``--config-dir``
    :return: the run
    :raises Interrupted: on an interrupt, after a checkpoint has been written

    Example:
        >>> from sb3_control import fit
        >>> run = fit("algo=a2c", "env=CartPole-v1", "episodes=1", "console=quiet")
        >>> run
        <Run ...: finished after 1 episode>
    """
    request = read_request(overrides, config_dir, env)
    plan = request.plan().with_wandb_settings(request.overrides)
    envs.register_function(plan.config.env, env)
    if envs.is_instance(env) and (plan.config.eval.every or plan.config.wandb.video is True):
        raise UserError("Evaluation or video would reset this env. Give a function that makes one.")
    if run_dir is not None:
        plan.check_run_dir(run_dir)
    path = request.run_directory(plan.config) if run_dir is None else Path(run_dir).expanduser()
    return Run(train(plan, path, Hooks(callback), request.overrides or None))


def open_run(path: str | Path | Run) -> Run:
    """Open a run directory for reading, without executing any code that its config names.

    :param path: the run directory
    :return: the run

    Example:
        >>> from sb3_control import fit, open_run
        >>> run = fit("algo=a2c", "env=CartPole-v1", "episodes=1", "console=quiet")
        >>> open_run(run.path).config()["env"]["id"]
        'CartPole-v1'
    """
    return Run(Path(path))


def diagnose_run(path: str | Path | Run, *, trust: bool = False) -> Diagnosis:
    """Explain why a run does not learn, without modifying it.

    :param path: the run directory
    :param trust: allow executing code that the run names. It is needed only if the run has no recorded
        findings, in which case its policy is played
    :return: the findings, and remarks on the state of the run

    Example:
        >>> from sb3_control import diagnose_run, fit
        >>> run = fit("algo=a2c", "env=CartPole-v1", "episodes=1", "console=quiet")
        >>> diagnose_run(run).findings
        []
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
    """Load a trained policy.

    :param path: a run directory, a course actor's ``state_dict``, an SB3 zip or an ONNX file
    :param checkpoint: which policy of a run to use: ``"best"``, ``"last"`` or a kept ``"step-N"``
    :param trust: allow executing the code in an SB3 zip, or the code that a run names. Both require it
    :param behavior: the behavior to use, if the run has several
    :param layers: the forward pass of a course actor, such as ``"fc1,relu,fc2,tanh"``; by default it is
        inferred by playing the likely candidates in the env
    :param normalizer: the ``VecNormalize`` file of an SB3 zip, or ``"none"``; by default the one beside it
    :return: a policy that maps raw observations to actions

    Example:
        >>> from sb3_control import fit, load_policy
        >>> run = fit("algo=a2c", "env=CartPole-v1", "episodes=1", "console=quiet")
        >>> policy = load_policy(run, checkpoint="last")
        >>> int(policy([0.0, 0.1, 0.0, -0.1])) in (0, 1)
        True
    """
    values = {"checkpoint": checkpoint, "trust": trust, "behavior": behavior, "layers": layers}
    options = validate(PolicyFile, values | {"normalizer": normalizer and str(normalizer)})
    return infer_layers_on_builtin(read_policy(Path(path).expanduser(), options))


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
    """Evaluate a policy in the env that it was trained in, or in the one that the overrides choose.

    The global random generators are left unchanged, so it is safe to call from a training callback.

    :param policy: a ``Policy``, an SB3 model, or a function from a batch of raw observations to actions
    :param overrides: changes to the env, in the forms that :func:`configure` takes
    :param episodes: number of episodes. Each is scored by the mean of one return per agent
    :param seed: seed of the env; by default one that was used neither to train nor to select the policy
    :param deterministic: use deterministic actions instead of sampling
    :param render: show a window in real time
    :param video: a .gif or .mp4 file to record
    :param video_steps: number of steps to record; by default up to 500 steps and 2 MB
    :param on_episode: called with the scores of each finished episode
    :param env: an id, an env, or a function that returns one, as in :func:`configure`
    :param config_dir: an additional directory of config files, like ``--config-dir``
    :return: the scores and returns

    Example:
        >>> from sb3_control import evaluate, fit, load_policy
        >>> run = fit("algo=a2c", "env=CartPole-v1", "episodes=1", "console=quiet")
        >>> evaluate(load_policy(run), episodes=2)
        Mean ... over 2 episodes...
    """
    settings = {"episodes": episodes, "seed": seed, "deterministic": deterministic, "render": render}
    request, agent = read_request(overrides, config_dir, envs.unwrap_normalizer(env)[0]), as_policy(policy)
    settings |= {key: request.values[key] for key in request.keys & {"episodes", "seed"}}
    options = validate(Enjoy, settings | {"video": video and str(video), "video_steps": video_steps})
    env_config = choose_env(agent, request.values["env"], request.env_keys, options)
    envs.register_function(env_config, env)
    envs.check_scene(env_config)
    results, info, returns = play_episodes(env_config, infer_layers(agent, env_config), options, on_episode)
    return Evaluation([row.score for row in results], env_config.backend, agent.features, info, returns)


@dataclass(frozen=True)
class Exported:
    """A file written by :func:`export_policy`. It can be used as a path.

    :param path: the file
    :param error: how far its actions are from the policy's; for discrete actions, the fraction that differ
    :param notes: notes on how to use the file

    Example:
        >>> from sb3_control import export_policy, fit
        >>> run = fit("algo=a2c", "env=CartPole-v1", "episodes=1", "console=quiet")
        >>> exported = export_policy(run, "cartpole.onnx")
        >>> exported.path.name, exported.error
        ('cartpole.onnx', 0.0)
    """

    path: Path
    error: float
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
    """Export a policy as one self-contained file, after checking that the file acts like the policy.

    :param source: anything that :func:`load_policy` accepts
    :param out: the ``.onnx`` or ``.zip`` file to write
    :param format: ``"plain"``, or ``"mlagents"`` for the ONNX model that Unity runs
    :param deterministic: for Unity, make the default outputs deterministic too. Other formats always are
    :param checkpoint: which policy of a run to use: ``"best"``, ``"last"`` or a kept ``"step-N"``
    :param trust: allow executing the code in an SB3 zip, or the code that a run names. Both require it
    :param behavior: the behavior to use, if the run has several
    :param sensors: for Unity, the shapes of the sensors; by default those of the run
    :param engine: for Unity with a buffer sensor, ``"sentis"`` or ``"barracuda"``; by default that of the
        run's player
    :param layers: the forward pass of a course actor, as in :func:`load_policy`
    :param normalizer: the ``VecNormalize`` file of an SB3 zip, as in :func:`load_policy`
    :return: the written file, with its error and usage notes

    Example:
        >>> from sb3_control import export_policy, fit, load_policy
        >>> run = fit("algo=a2c", "env=CartPole-v1", "episodes=1", "console=quiet")
        >>> exported = export_policy(run, "policy.onnx")
        >>> load_policy(exported.path).observation_size
        4
    """
    values = {"checkpoint": checkpoint, "trust": trust, "behavior": behavior, "layers": layers}
    values |= {"format": format, "deterministic": deterministic, "sensors": sensors, "engine": engine}
    options = validate(Export, values | {"normalizer": normalizer and str(normalizer)})
    source, out = Path(source).expanduser(), Path(out).expanduser()
    check_export(source, out, options)
    policy = infer_layers_on_builtin(read_policy(source, options))
    return Exported(out, *export(policy, source, out, options))


def compare_runs(
    runs: str | Path | Run | Sequence[str | Path | Run],
    *,
    out: str | Path | None = None,
    episodes: int = 5,
    rank: str = "final",
    trust: bool = False,
) -> Comparison:
    """Compare runs, and write a table, plots and a report.

    :param runs: one or more directories to search for runs
    :param out: the output directory; by default ``comparison/`` in the first of ``runs``
    :param episodes: deterministic episodes to evaluate per seed, for one group or for the ranking
    :param rank: rank groups by their ``"final"`` score in training, or by a deterministic ``"evaluation"``
    :param trust: also evaluate runs that name code, which executes that code
    :return: the output directory, the rows of the table, and notes on runs that were left out

    Example:
        >>> from sb3_control import compare_runs, fit
        >>> run = fit("algo=a2c", "env=CartPole-v1", "episodes=1", "console=quiet")
        >>> comparison = compare_runs(run, out="report", episodes=0)
        >>> [row["algo"] for row in comparison.rows]
        ['a2c']
    """
    paths = [runs] if isinstance(runs, str | Path | Run) else runs
    options = validate(Compare, {"episodes": episodes, "rank": rank, "trust": trust})
    roots = [Path(root).expanduser() for root in paths]
    records = read_runs(roots)
    folder = Path(out).expanduser() if out else roots[0] / "comparison"
    check_report_dir(folder)
    if options.rank == "evaluation":
        evaluate_records([record for each in groups.group(records) for record in each.counted], options)
    run_groups = groups.group(records)
    evaluation = evaluate_group(run_groups[0], options) if len(run_groups) == 1 else None
    return write_report(run_groups, folder, evaluation)


def tune_settings(
    *overrides: Override,
    config_dir: str | Path | None = None,
    env: EnvFunction | None = None,
    **options: object,
) -> Tuning:
    """Search for better hyperparameters with Optuna, as the ``tune`` command does.

    :param overrides: command-line strings or dicts, as in :func:`configure`
    :param config_dir: an additional directory of config files, like ``--config-dir``
    :param env: an id, an env, or a function that returns one, as in :func:`configure`
    :param options: options of the ``tune`` command, such as ``trials``, ``seeds`` and ``study``.
        The overrides may set them too
    :return: the best settings, their config, and all trials

    Example::

        tuning = tune_settings("algo=ppo", "env=CartPole-v1", "max_env_steps=20000", trials=10)
        run = fit(tuning.config)
    """
    request = read_search_request([*overrides, options], config_dir, env)
    return tune(request.values, request.overrides, env)


def make_env(*overrides: Override, config_dir: str | Path | None = None) -> "wrappers.SceneVecEnv":
    """Create an SB3 ``VecEnv`` with raw observations and rewards.

    :param overrides: command-line strings or dicts, as in :func:`configure`
    :param config_dir: an additional directory of config files, like ``--config-dir``
    :return: the seeded env, which the caller must close

    Example:
        >>> from sb3_control import make_env
        >>> env = make_env("env=CartPole-v1", "env.num_agents=2")
        >>> env.reset().shape
        (2, 4)
        >>> env.close()
    """
    config = configure(*overrides, config_dir=config_dir)
    envs.check_scene(config.env)
    env = wrappers.SceneVecEnv(envs.open_scene(config.env, config.seed))
    env.seed(config.seed)
    return env
