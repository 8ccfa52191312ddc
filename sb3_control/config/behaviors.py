"""Each behaviour of a Unity scene has the run's settings, and over them its own."""

from ..errors import UserError
from .code import named_code
from .resolve import parse
from .schema import Config, plain
from .tree import flatten, merged, within

_OWN = (
    *("algo", "net", "optim", "noise", "replay", "normalize", "selfplay", "checkpoint"),
    *("reward_scale", "task_reward", "curiosity", "imitation"),
    *(
        "init_from",
        "init_checkpoint",
        "episodes",
        "max_env_steps",
        "env.solve_score",
        "env.solve_window",
        "env.recent_lives",
    ),
)


def for_behavior(config: Config, name: str) -> Config:
    """An ``algo`` with a ``_target_`` replaces the run's, since another algorithm has other arguments."""
    values, own = plain(config), flatten(config.behaviors.get(name, {}))
    if shared := [key for key in own if not within(key, _OWN)]:
        raise UserError(f"behaviors.{name}.{shared[0]} cannot be set: all behaviours share {shared[0]}.")
    if code := named_code(own):
        raise UserError(f"behaviors.{name}.{next(iter(code))} names code, which only the whole run can.")
    if "algo._target_" in own:
        values["algo"] = {}
    try:
        return parse(merged(values, own | {"behaviors": {}}))
    except UserError as error:
        raise UserError(f"For the behaviour {name}: {error}") from None


def all_configs(config: Config) -> list[Config]:
    return [config, *(for_behavior(config, name) for name in config.behaviors)]
