"""This module does all that comes before a run's first step."""

import contextlib
import logging
from typing import TYPE_CHECKING

from .. import extras, scenes, wrappers
from ..config import resources
from ..config.behaviors import all_configs
from ..config.resolve import changed
from ..config.schema import Config, plain
from ..config.secrets import fingerprints
from ..config.tree import Tree, flatten
from ..errors import UserError
from ..runs.directory import Run
from ..tracking import WandbRun

if TYPE_CHECKING:
    from stable_baselines3.common.base_class import BaseAlgorithm

log = logging.getLogger("sb3_control")


def check_ahead(config: Config) -> None:
    """Refuse what is sure to fail, before any file is written."""
    scenes.check_scene(config.env)
    all_configs(config)
    if task := config.env.task:
        resources.check_memory(config, config.env.all_agents, *task.sizes)
    if config.tensorboard:
        extras.require("tensorboard", "tensorboard=true")
    WandbRun.resolve_mode(config.wandb)


def first_model(
    config: Config,
    scene: wrappers.Scene,
    resumed: Run | None,
    behavior: str | None,
    shared_source: str | None,
) -> tuple[Config, "BaseAlgorithm"]:
    """Return the model, and the config with what only the scene and the algorithm could settle.

    :param shared_source: the ``init_from`` of all behaviors, of which each takes the policy of its name
    """
    from .. import agents
    from ..agents.build import with_scale, with_widths
    from ..agents.state import spec_of

    source = Run(config.init_from) if config.init_from and not resumed else None
    if source and (config.init_from == shared_source or source.behaviors()):
        source = _source(source, config, behavior)
    first = source.policy(config.init_checkpoint) if source else None
    known = _last_policy(resumed) if resumed else first
    if config.algo.policy_kwargs.net_arch is None:
        config = with_widths(config, resumed.policy("last") if resumed and not known else known)
    if known:
        scene = _in_order_of(scene, spec_of(known))
    config = _with_usable_features(with_scale(config, scene), scene)
    model = agents.build_model(config, scene)
    if unsaved := wrappers.unsaved_attributes(scene):
        log.warning(
            "A checkpoint cannot hold %s. If that changes, give the wrapper get_state and set_state.",
            ", ".join(unsaved[:3]),
        )
    if source and first:
        agents.start_from(model, first)
        if flatten(source.config()).get("env.wrappers") == plain(config)["env"]["wrappers"]:
            wrappers.set_wrapper_state(scene, first["wrappers"])
    return config, model


def _source(run: Run, config: Config, behavior: str | None) -> Run | None:
    """Each behaviour starts from the policy of its name. One that learns alone takes any."""
    name, paths = (behavior or "").partition("?")[0], run.behaviors()
    known = list(paths) or [str(run.meta.get("behavior", name)).partition("?")[0]]
    if name in known or not (paths or config.env.behavior):
        return Run(paths[name]) if paths else run
    if not paths and run.checked_config().env.behavior == config.env.behavior:
        return run
    log.warning("%s has learnt %s only, so %s starts from new weights.", run.path, " and ".join(known), name)
    return None


def known_rows(run: Run, config: Config) -> dict[str, int] | int | None:
    """Return the rows that a resumed run's behaviours have had in each player."""
    if paths := run.behaviors():
        counts = {name: Run(path).meta.get("num_agents") for name, path in paths.items()}
        return {name: count // config.env.players for name, count in counts.items() if isinstance(count, int)}
    count = run.meta.get("num_agents")
    return count // config.env.players if isinstance(count, int) and not config.selfplay.enabled else None


def _last_policy(run: Run) -> Tree | None:
    """A run resumes without it too."""
    with contextlib.suppress(UserError):
        return run.policy("last")
    return None


def _in_order_of(scene: wrappers.Scene, known: wrappers.AgentSpec) -> wrappers.Scene:
    try:
        return wrappers.in_order_of(scene, known)
    except wrappers.SceneError as error:
        raise UserError(str(error)) from error


def _with_usable_features(config: Config, scene: wrappers.Scene) -> Config:
    task = config.env.task
    if task and config.features == "derived" and scene.agent_spec.frame_size != task.observation_size:
        log.warning("env.wrappers change the size of the observation, so this run has features=raw.")
        return changed(config, {"features": "raw"})
    return config


def tell_changes(saved: Config, config: Config, run: Run, device: str) -> None:
    """Say what keeps a resumed run from going on exactly as it would have."""
    before, now = flatten(plain(saved)), flatten(plain(config))
    differing = [key for key in ("threads", "env.overlap") if before.get(key, now[key]) != now[key]]
    if run.meta.get("device", device) != device:
        differing.append("device")
    if differing:
        log.info("With another value of %s, resuming may not be exact.", " and ".join(differing))
    for key, fingerprint in fingerprints(plain(config)).items():
        if run.meta.get("variables", {}).get(key, fingerprint) != fingerprint:
            log.warning("The variable behind %s has changed, so resuming cannot be exact.", key)
