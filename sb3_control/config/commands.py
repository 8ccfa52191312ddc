"""Options of the commands other than training."""

from typing import Annotated, Literal

from pydantic import Field

from ..wrappers import Engine
from .fields import CheckpointName, Count, Natural, Role, Section, Seed, Text, Tree, option

_Shape = Annotated[list[Count], Field(min_length=1, max_length=3)]


class PolicyFile(Section):
    """Options that say where a policy is and how to load it."""

    run_dir: Text | None = option(None, Role.TEXT)
    """Run directory to load the policy from."""
    policy: Text | None = option(None, Role.TEXT)
    """Policy file, in place of run_dir: a course actor (.pth, .pt), an SB3 .zip, or ONNX."""
    checkpoint: CheckpointName = "best"
    """Checkpoint of the run to load: best, last, or a kept step-N."""
    behavior: Text | None = option(None, Role.TEXT)
    """Behavior whose policy to load, if the run has several."""
    layers: Text | list[Text] | None = option(None, Role.TEXT)
    """Layers of a course actor, as in fc1,relu,fc2,tanh; null tries the likely ones."""
    normalizer: Text | None = option(None, Role.TEXT)
    """VecNormalize file of an SB3 zip, or none; null looks beside the zip."""
    trust: bool = False
    """Allow loading an SB3 zip or a run that names code. Both can execute code."""


class Enjoy(PolicyFile):
    episodes: Count = 5
    """Episodes to play, counted as in training."""
    seed: Seed | None = None
    """Seed of the env; null is one that was used neither for training nor to select the policy."""
    deterministic: bool = True
    """Use deterministic actions; false samples them, if the policy has a distribution."""
    render: bool = True
    """Show a window in real time, if there is a display."""
    video: Text | None = option(None, Role.TEXT)
    """A .gif or .mp4 file to record."""
    video_steps: Count | None = None
    """Length of the video in steps; null is up to 500 steps and 2 MB."""
    report: Text | None = option(None, Role.TEXT)
    """A JSON file for mean, std, episodes, scores and returns."""


class Compare(Section):
    runs: Text | list[Text] = option("outputs", Role.TEXT)
    """A directory, or a list of them, to search for runs; run_dir is another name for it."""
    out: Text | None = option(None, Role.TEXT)
    """Directory of the report; null is comparison/ in the first of runs."""
    episodes: Natural = 5
    """Deterministic episodes to play per seed, in a report on one group or with rank=evaluation."""
    rank: Literal["final", "evaluation"] = "final"
    """Rank groups by their final score in training, or by evaluating their best policies on fresh seeds."""
    trust: bool = False
    """Also play runs that name code, which executes their code."""


class Diagnose(Section):
    run_dir: Text | None = None
    """Run directory to diagnose."""
    trust: bool = False
    """Play a run that has no recorded findings, even if it names code."""


class Export(PolicyFile):
    out: Text | None = None
    """File to write: .onnx, or for a run also .zip."""
    format: Literal["plain", "mlagents"] = "plain"
    """Layout of the .onnx file: plain, or mlagents to run in Unity."""
    deterministic: bool = False
    """For mlagents: the model never samples actions, whatever Unity requests."""
    sensors: Annotated[list[Count | _Shape], Field(min_length=1)] | None = None
    """For mlagents: sensor shapes in Unity's order, as [8,[10,4]]; null is the run's."""
    engine: Engine | None = None
    """For mlagents with a buffer sensor: sentis or barracuda; null is that of the run's player."""


class Tune(Section):
    trials: Natural = 20
    """Number of trials to add; a study's first trial has the starting settings."""
    sampler: Literal["tpe", "random", "grid"] = "tpe"
    """Sampler of the hyperparameters: tpe, random or grid."""
    seeds: Annotated[list[Seed], Field(min_length=1)] = option([101, 102])
    """Seeds on which every trial is run."""
    objective: Literal["final", "score", "time"] = "final"
    """final: score of a run's last quarter; score: of the whole run; time: seconds to the threshold."""
    finalists: Count | None = None
    """Number of best trials to rerun on new seeds; null is one in six, up to 3."""
    fresh_seeds: Annotated[Count, Field(le=1000)] = 5
    """Number of new seeds on which a winner must beat the starting settings."""
    prune: bool = True
    """Stop a trial that scores below the median of earlier trials."""
    study: Text | None = option(None, Role.TEXT)
    """Directory of the study; null is outputs/tune_ENV_ALGO."""
    search: Tree = option({})
    """Search space: conf/search/ALGO.yaml, or search=NAME."""


class Dashboard(Section):
    entity: Text | None = option(None, Role.TEXT)
    """W&B team or user; null only lists the panels."""
    project: Text = option("sb3_control", Role.TEXT)
    """W&B project; if not given, WANDB_PROJECT takes precedence."""
