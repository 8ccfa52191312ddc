"""What ``init_from`` names: our run or policy file, an SB3 zip, or checkpoints of ``mlagents-learn``."""

from pathlib import Path
from typing import NamedTuple

from ..config.fields import Tree
from ..config.schema import Config
from ..errors import UserError
from ..runs import mlagents
from ..runs.directory import Run, get_root_run_dir, read_saved_policy
from ..runs.storage import load_state
from ..utils.terminal import log
from ..wrappers import get_base_name


class Source(NamedTuple):
    """Initial weights of one behavior: a ``policy`` of a ``run``, a ``checkpoint`` of ML-Agents, or a zip."""

    run: Run | None = None
    policy: Tree | None = None
    checkpoint: Path | None = None
    is_continued: bool = False
    """Whether the checkpoint lies in the new run's own folder, which then goes on from its step."""
    model_zip: Path | None = None


def find_zip(init_from: object) -> Path | None:
    """Return the SB3 zip that ``init_from`` names, if it is one."""
    path = Path(str(init_from)).expanduser()
    return path if path.suffix.lower() == ".zip" and path.is_file() else None


def find_run(init_from: str) -> Run | None:
    """Return the run of ours that ``init_from`` is or belongs to, or None if it is ML-Agents'."""
    path = Path(init_from).expanduser()
    if not path.is_file():
        return None if mlagents.is_mlagents_run(path) else Run(path)
    state = load_state(path) if path.suffix == ".pt" else {}
    if "Policy" in state:
        return None
    if "weights" not in state:
        raise UserError(f"{path} is not a checkpoint of sb3_control or mlagents-learn.")
    run = Run(path.absolute().parents[1])
    return run.of_behavior(state.get("behavior")) if run.behaviors() else run


def open_source(config: Config, own: Run, behavior: str | None, is_shared: bool) -> Source:
    """Return the initial weights of a behavior. Each starts from the policy of its name, if there is one.

    :param own: the run that is about to train
    :param is_shared: whether ``init_from`` is that of all behaviors, and not one that this one has chosen
    """
    path, name = Path(str(config.init_from)).expanduser(), get_base_name(behavior or "")
    if model_zip := find_zip(path):
        return Source(model_zip=model_zip)
    is_continued = path.resolve() == get_root_run_dir(own.path).resolve()
    run = None if is_continued else find_run(str(path))
    if path.is_file():
        return Source(run, read_saved_policy(path)) if run else Source(checkpoint=path)
    paths = run.behaviors() if run else mlagents.find_checkpoints(path)
    if run and not paths:
        paths = {get_base_name(str(run.meta.get("behavior", name))): run.path}
        is_shared &= run.checked_config().env.behavior != config.env.behavior
    # A behavior that learns alone accepts any single policy.
    takes_any = len(paths) == 1 and not (run and run.behaviors()) and not (is_shared and config.env.behavior)
    if not (chosen := paths.get(name) or (takes_any and next(iter(paths.values())))):
        log.warning("%s has learned %s only, so %s starts from new weights.", path, " and ".join(paths), name)
        return Source()
    if run is None:
        return Source(checkpoint=chosen, is_continued=is_continued)
    return Source(Run(chosen), Run(chosen).policy(config.init_checkpoint))
