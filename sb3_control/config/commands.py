"""This module holds the options of the commands other than training."""

from typing import Annotated, Literal

from pydantic import Field

from ..wrappers import Engine
from .fields import Count, Natural, Role, Section, Seed, Text, Tree, Which, option

_Shape = Annotated[list[Count], Field(min_length=1, max_length=3)]


class PolicyFile(Section):
    """These options say where a policy is, and how it is read."""

    run_dir: Text | None = option(None, Role.TEXT)
    """The run that has the policy."""
    policy: Text | None = option(None, Role.TEXT)
    """Or a file: a course actor (.pth, .pt), an SB3 .zip, or ONNX."""
    checkpoint: Which = "best"
    """A run's best, last, or a kept step-N."""
    behavior: Text | None = option(None, Role.TEXT)
    """The one that is meant, if the run has several."""
    layers: Text | list[Text] | None = option(None, Role.TEXT)
    """What an actor runs, as in fc1,relu,fc2,tanh; null tries the likely ones."""
    normalizer: Text | None = option(None, Role.TEXT)
    """An SB3 zip's VecNormalize file, or none; null looks beside the zip."""
    trust: bool = False
    """Open an SB3 zip, or a run that names code. Either runs that code."""


class Enjoy(PolicyFile):
    episodes: Count = 5
    """Episodes to play, counted as in training."""
    seed: Seed | None = None
    """Seeds the scene; null is one that neither trained nor chose the policy."""
    deterministic: bool = True
    """false samples the actions of SAC, PPO and A2C."""
    render: bool = True
    """Show a window in real time, if there is a display."""
    video: Text | None = option(None, Role.TEXT)
    """A .gif or .mp4 file to record."""
    video_steps: Count | None = None
    """The steps that the video shows; null is up to 500 and 2 MB."""
    report: Text | None = option(None, Role.TEXT)
    """A JSON file for mean, std, episodes, scores and returns."""


class Compare(Section):
    runs: Text | list[Text] = option("outputs", Role.TEXT)
    """A directory, or a list of them, to search for runs."""
    out: Text | None = option(None, Role.TEXT)
    """Where the report goes; null is comparison/ in the first of runs."""
    episodes: Natural = 5
    """Noise-free episodes that a report on one group plays for each seed."""
    trust: bool = False
    """Also play a run that names code, which runs that code."""


class Diagnose(Section):
    run_dir: Text | None = None
    """The run."""
    trust: bool = False
    """Play a run that has no findings of its own, even if it names code."""


class Export(PolicyFile):
    out: Text | None = None
    """An .onnx file; for a run also a .zip."""
    format: Literal["plain", "mlagents"] = "plain"
    """mlagents is the .onnx that Unity runs."""
    deterministic: bool = False
    """For mlagents: the model never samples, whatever Unity asks for."""
    sensors: Annotated[list[Count | _Shape], Field(min_length=1)] | None = None
    """For mlagents, their sizes in Unity's order, as [8,[10,4]]; null is the run's."""
    engine: Engine | None = None
    """For mlagents with a buffer sensor: sentis or barracuda; null is that of the run's player."""


class Tune(Section):
    trials: Natural = 20
    """Trials that this command adds; a study's first has the starting settings."""
    sampler: Literal["tpe", "random", "grid"] = "tpe"
    """How settings are drawn."""
    seeds: Annotated[list[Seed], Field(min_length=1)] = option([101, 102])
    """The seeds of every trial."""
    objective: Literal["final", "score", "time"] = "final"
    """The score of a run's last quarter, that of all of it, or the seconds to the threshold."""
    finalists: Count | None = None
    """The best trials that are run again; null is one in six, up to 3."""
    fresh_seeds: Annotated[Count, Field(le=1000)] = 5
    """A winner beats those on so many new seeds."""
    prune: bool = True
    """End a trial that is below the median of earlier ones."""
    study: Text | None = option(None, Role.TEXT)
    """The study's directory; null is outputs/tune_ENV_ALGO."""
    search: Tree = option({})
    """The space: conf/search/ALGO.yaml, or search=NAME."""


class Dashboard(Section):
    entity: Text | None = option(None, Role.TEXT)
    """The W&B team or user; null only lists the panels."""
    project: Text = option("sb3_control", Role.TEXT)
    """W&B project; unless given, WANDB_PROJECT wins."""
