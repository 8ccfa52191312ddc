"""Exceptions that end a command early, and functions that build their messages."""

import difflib
import signal
from collections.abc import Iterable

_FOREIGN_NAMES = {
    "max_env_steps": ("total_timesteps", "n_timesteps", "timesteps", "max_steps", "steps"),
    "episodes": ("n_episodes", "n_eval_episodes", "eval_episodes"),
    "env.num_agents": ("n_envs", "num_envs"),
    "env.id": ("env_id", "gym_id"),
    "env.workers": ("vec_env", "vec_env_cls"),
    "env.wrappers": ("env_wrapper", "wrapper_class"),
    "env.max_episode_steps": ("max_t", "time_limit"),
    "algo.learning_rate": ("lr", "lr_actor"),
    "algo.ent_coef": ("beta", "init_entcoef"),
    "algo.clip_range": ("epsilon",),
    "algo.gae_lambda": ("lambd",),
    "algo.n_epochs": ("num_epoch",),
    "algo.learning_starts": ("buffer_init_steps",),
    "algo.policy_kwargs.net_arch": ("hidden_units", "num_layers"),
    "algo.policy_kwargs.optimizer_class": ("optimizer_class",),
    "net.extractor": ("features_extractor_class",),
    "optim.critic_learning_rate": ("lr_critic",),
    "optim.schedule.kind": ("learning_rate_schedule",),
    "noise.kind": ("noise_type", "action_noise"),
    "noise.sigma": ("noise_std",),
    "eval.every": ("eval_freq",),
    "checkpoint.steps": ("save_freq", "checkpoint_interval"),
    "console": ("progress_bar", "progress", "verbose", "log_interval"),
    "hydra.run.dir": ("run_dir", "run_id", "log_folder", "results_dir"),
    "init_from": ("trained_agent", "initialize_from", "init_path"),
}
"""Our options, and what SB3, RL Zoo, ML-Agents and the course's code call them."""


class UserError(Exception):
    """Error that the user can fix. Its message says how, so commands print no traceback.

    Example:
        >>> from sb3_control import UserError, open_run
        >>> try:
        ...     open_run("missing")
        ... except UserError as error:
        ...     print(error)
        There is no directory missing.
    """


class Diverged(UserError):
    """Error raised when weights or losses are no longer finite.

    Example:
        >>> from sb3_control import Diverged, UserError
        >>> issubclass(Diverged, UserError)
        True
    """


class Interrupted(KeyboardInterrupt):
    """``KeyboardInterrupt`` raised when a signal stops the work. ``fit`` writes a checkpoint first.

    :param signum: number of the signal, available as an attribute

    Example:
        >>> import signal
        >>> from sb3_control import Interrupted
        >>> try:
        ...     raise Interrupted(signal.SIGTERM)
        ... except KeyboardInterrupt as stop:
        ...     print(signal.Signals(stop.signum).name)
        SIGTERM
    """

    def __init__(self, signum: int = signal.SIGINT) -> None:
        super().__init__(signum)
        self.signum = signum


def refuse(problems: Iterable[str]) -> None:
    """Raise a ``UserError`` with one line per problem, if there are any."""
    if lines := list(problems):
        raise UserError("\n".join(lines))


def suggest(name: str, known: Iterable[str]) -> str:
    """Return " Did you mean ...?" with the closest known name, or an empty string.

    A dotted key also matches by its last part, which finds an option given in the wrong section.
    Another tool's name for an option matches ours.
    """
    known, leaf = list(known), name.rpartition(".")[2]
    by_leaf = {key.rpartition(".")[2]: key for key in reversed(known)}
    foreign = [ours for ours, names in _FOREIGN_NAMES.items() if leaf.lower().replace("-", "_") in names]
    close = (
        [ours for ours in foreign if {ours, "env.id", "learning_rate"} & set(known)]
        or difflib.get_close_matches(name, known, n=1, cutoff=0.85)
        or [by_leaf[match] for match in difflib.get_close_matches(leaf, by_leaf, n=1, cutoff=0.75)]
        or difflib.get_close_matches(name, known, n=1, cutoff=0.7)
    )
    return f" Did you mean {close[0]}?" if close else ""


def plural(count: float, noun: str) -> str:
    """Return a number with its noun, such as "1 episode" or "1,000 episodes"."""
    return f"{count:,.0f} {noun}{'' if count == 1 else 's'}"
