"""This module holds the options of the commands other than training."""

from typing import Annotated, Literal

from pydantic import Field

from ..wrappers import Engine
from .fields import Count, Natural, Role, Section, Seed, Text, Tree, Which, option

_Shape = Annotated[list[Count], Field(min_length=1, max_length=3)]


class PolicyFile(Section):
    """These options say where a policy is, and how it is read."""

    run_dir: Text | None = option(None, "The run that has the policy.", Role.TEXT)
    policy: Text | None = option(
        None, "Or a file: a course actor (.pth, .pt), an SB3 .zip, or ONNX.", Role.TEXT
    )
    checkpoint: Which = option("best", "A run's best, last, or a kept step-N.")
    behavior: Text | None = option(None, "The one that is meant, if the run has several.", Role.TEXT)
    layers: Text | list[Text] | None = option(
        None, "What an actor runs, as in fc1,relu,fc2,tanh; null tries the likely ones.", Role.TEXT
    )
    normalizer: Text | None = option(
        None, "An SB3 zip's VecNormalize file, or none; null looks beside the zip.", Role.TEXT
    )
    trust: bool = option(False, "Open an SB3 zip, or a run that names code. Either runs that code.")


class Enjoy(PolicyFile):
    episodes: Count = option(5, "Episodes to play, counted as in training.")
    seed: Seed | None = option(
        None, "Seeds the scene; null is one that neither trained nor chose the policy."
    )
    deterministic: bool = option(True, "false samples the actions of SAC, PPO and A2C.")
    render: bool = option(True, "Show a window in real time, if there is a display.")
    video: Text | None = option(None, "A .gif or .mp4 file to record.", Role.TEXT)
    video_steps: Count | None = option(None, "The steps that the video shows; null is up to 500 and 2 MB.")
    report: Text | None = option(None, "A JSON file for mean, std, episodes, scores and returns.", Role.TEXT)


class Compare(Section):
    runs: Text | list[Text] = option(
        "outputs", "A directory, or a list of them, to search for runs.", Role.TEXT
    )
    out: Text | None = option(
        None, "Where the report goes; null is comparison/ in the first of runs.", Role.TEXT
    )
    episodes: Natural = option(5, "Noise-free episodes that a report on one group plays for each seed.")
    trust: bool = option(False, "Also play a run that names code, which runs that code.")


class Diagnose(Section):
    run_dir: Text | None = option(None, "The run.")
    trust: bool = option(False, "Play a run that has no findings of its own, even if it names code.")


class Export(PolicyFile):
    out: Text | None = option(None, "An .onnx file; for a run also a .zip.")
    format: Literal["plain", "mlagents"] = option("plain", "mlagents is the .onnx that Unity runs.")
    deterministic: bool = option(False, "For mlagents: the model never samples, whatever Unity asks for.")
    sensors: Annotated[list[Count | _Shape], Field(min_length=1)] | None = option(
        None, "For mlagents, their sizes in Unity's order, as [8,[10,4]]; null is the run's."
    )
    engine: Engine | None = option(
        None, "For mlagents with a buffer sensor: sentis or barracuda; null is that of the run's player."
    )


class Tune(Section):
    trials: Natural = option(20, "Trials that this command adds; a study's first has the starting settings.")
    sampler: Literal["tpe", "random", "grid"] = option("tpe", "How settings are drawn.")
    seeds: Annotated[list[Seed], Field(min_length=1)] = option([101, 102], "The seeds of every trial.")
    objective: Literal["final", "score", "time"] = option(
        "final", "The score of a run's last quarter, that of all of it, or the seconds to the threshold."
    )
    finalists: Count | None = option(None, "The best trials that are run again; null is one in six, up to 3.")
    fresh_seeds: Annotated[Count, Field(le=1000)] = option(5, "A winner beats those on so many new seeds.")
    prune: bool = option(True, "End a trial that is below the median of earlier ones.")
    study: Text | None = option(None, "The study's directory; null is outputs/tune_ENV_ALGO.", Role.TEXT)
    search: Tree = option({}, "The space: conf/search/ALGO.yaml, or search=NAME.")


class Dashboard(Section):
    entity: Text | None = option(None, "The W&B team or user; null only lists the panels.", Role.TEXT)
    project: Text = option("sb3_control", "W&B project; unless given, WANDB_PROJECT wins.", Role.TEXT)
