"""Console messages: what a config means for a given number of agents, warnings, and commands to paste."""

import math
from collections.abc import Iterator
from pathlib import Path

from ..config.code import find_code, find_runnable
from ..config.resolve import ENOUGH_AGENTS
from ..config.schema import Config, to_dict
from ..errors import plural
from ..runs.directory import CONFIGURATION, get_root_run_dir
from ..utils.terminal import command, path_argument


def rollout_steps(config: Config) -> int | None:
    """Return the number of vector env steps between rounds of updates, or None if counted in episodes."""
    if not config.algo.off_policy:
        return config.algo.n_steps
    period = config.algo.train_freq or 1
    return period if isinstance(period, int) else period[0] if period[1] == "step" else None


def updates_per_round(config: Config, transitions: int) -> int:
    """Return the number of updates that follow a rollout of ``transitions`` transitions."""
    algo = config.algo
    if not algo.off_policy:
        batches = math.ceil(transitions / (algo.batch_size or transitions))
        return algo.n_epochs * batches if algo.n_epochs else 1  # TRPO batches only its critic.
    if config.optim.steps_per_update:
        return math.ceil(transitions / config.optim.steps_per_update)
    if algo.gradient_steps == -1:
        return transitions
    return 1 if algo.gradient_steps is None else algo.gradient_steps


def describe_recipe(config: Config) -> str:
    """Return a sentence that says where the settings come from."""
    group, _, name = str(config.recipe).partition("/")
    if group == "general" or name.endswith("-unity"):  # The Unity recipes are not tuned to a scene.
        algo = name.removesuffix("-unity").upper()
        return f"The settings are our general recipe for {algo}. experiment=none gives SB3's defaults."
    if group == "tuned":
        return f"The settings are tuned for this env, in tuned/{name}.yaml."
    return "The settings are SB3's defaults, except where an experiment or the command line changes them."


def describe_budget(config: Config) -> str:
    """Return the sentences that say when the run ends."""
    env, limits = config.env, ((config.most_episodes, "episode"), (config.max_env_steps, "env step"))
    budget = " or ".join(plural(count, unit) for count, unit in limits if count)
    if env.solve_score is None:
        return f"The run stops after {budget}."
    rule = f"Solved means an average of {env.solve_score:g} over {plural(env.solve_window, 'episode')}."
    return f"{rule} The run stops {'then, or ' if config.stop_on_solve else ''}after {budget}."


def describe_schedule(config: Config, num_agents: int) -> Iterator[str]:
    """Describe the settings in terms of transitions. Each vector env step gives one per agent."""
    algo, steps = config.algo, rollout_steps(config)
    if steps:
        transitions = steps * num_agents
        updates = updates_per_round(config, transitions)
        yield f"It makes {plural(updates, 'update')} for every {plural(transitions, 'env step')}."
    if (schedule := config.optim.update_schedule).kind != "constant":
        yield f"The number of updates goes to {schedule.final:.1%} of that by env step {schedule.steps:,}."
    if algo.buffer_size:
        yield (
            f"The buffer holds the last {algo.buffer_size // num_agents:,} steps of each agent; "
            f"learning starts after {(algo.learning_starts or 0) // num_agents:,} steps."
        )
    if (plateau := config.optim.plateau).score is not None:
        percent = 100 * plateau.share
        yield f"While the score is {plateau.score:g} or more, {percent:g}% of the updates are made."
    if config.env.backend == "gymnasium" and str(config.recipe).startswith("general/"):
        wanted = ENOUGH_AGENTS if algo.off_policy else 2 * ENOUGH_AGENTS
        if num_agents < ENOUGH_AGENTS:
            yield f"More parallel envs would learn faster: try env.num_agents={wanted}."


def get_warnings(config: Config, num_agents: int, time_limit: int | None) -> Iterator[str]:
    """Yield warnings about settings that are valid but probably not what the user intends."""
    budgets = [config.max_env_steps, (config.most_episodes or 0) * (time_limit or 0) * num_agents]
    budget = min(filter(None, budgets), default=None)
    rollout = (rollout_steps(config) or 0) * num_agents
    if budget and rollout > budget:
        yield f"A rollout of {rollout:,} env steps is longer than the whole budget of {budget:,}."
    if budget and (config.algo.learning_starts or 0) >= budget:
        yield f"algo.learning_starts takes the whole budget of {budget:,} env steps: nothing will be learned."
    yield from _get_update_warnings(config, rollout)
    yield from _get_no_effect_warnings(config, num_agents)


def _get_update_warnings(config: Config, rollout: int) -> Iterator[str]:
    algo, batch = config.algo, config.algo.batch_size or 1
    if algo.gradient_steps == 0:
        yield "With algo.gradient_steps=0 there are no updates: nothing will be learned."
    elif rollout and (updates := updates_per_round(config, rollout)) > 1000 * rollout:
        yield f"Each round has {updates:,} updates, and a first Ctrl-C waits for it to end."
    if algo.buffer_size and algo.buffer_size < batch:
        yield f"algo.buffer_size={algo.buffer_size} is below algo.batch_size: each batch repeats a few steps."
    if not algo.off_policy and batch > rollout > 0:
        yield f"algo.batch_size={batch} is more than a rollout has, so each batch is its {rollout:,} steps."
    no_noise = "kind=none" if config.noise.kind == "none" else "sigma=0" if config.noise.sigma == 0 else None
    if no_noise and algo.info.needs_noise:
        yield f"With noise.{no_noise} this algorithm does not explore."


def _get_no_effect_warnings(config: Config, num_agents: int) -> Iterator[str]:
    if (sampled := config.replay.agents_per_step or 0) > num_agents:
        yield f"replay.agents_per_step={sampled} has no effect with only {plural(num_agents, 'agent')}."
    if config.net.norm != "none" and (config.net.norm_layers == [] or not any(config.widths)):
        yield f"net.norm={config.net.norm} has no effect, since no layer is given it (net.norm_layers)."
    if config.normalize.reward and config.reward_scale != 1:
        yield "reward_scale has next to no effect with normalize.reward=true."
    if config.checkpoint.seconds is None and config.checkpoint.steps is None:
        yield "With no checkpoint.seconds or checkpoint.steps, a kill loses the whole run."


def suggest_poca(config: Config) -> str:
    """Return the advice for a scene with groups that another algorithm trains."""
    return (
        f"The scene's agents form groups, but {config.algo.name.upper()} judges each agent alone. "
        "algo=poca learns to cooperate, even where an agent dies before its group is rewarded."
    )


def get_resume_command(config: Config, run: Path) -> str:
    """Return the command or Python call that resumes the run."""
    run = get_root_run_dir(run)
    if config.is_from_trainer_file and (run / CONFIGURATION).is_file():
        results_dir = run.absolute().parent if run == Path() else run.parent
        location = [f"--results-dir={results_dir}", f"--run-id={run.absolute().name}"]
        return command("sb3_control.learn", path_argument(run / CONFIGURATION), *location, "--resume")
    options = [f"resume={_format_path(run)}"]
    if find_runnable(config):
        options.append("trust=true")
    if config.env.is_function:
        return f"sb3_control.fit({', '.join(map(repr, options))}, env=...), with the same function"
    return command("sb3_control", *options)


def get_enjoy_command(config: Config, run: Path) -> str:
    """Return the command or Python call that evaluates the run's policy."""
    trust = bool(find_code(to_dict(config)))
    if config.env.is_function:
        policy = f"sb3_control.load_policy({_format_path(run)!r}{', trust=True' if trust else ''})"
        return f"sb3_control.evaluate({policy}, env=...), with the same function"
    options = [f"run_dir={_format_path(run)}"]
    if trust:
        options.append("trust=true")
    if config.env.editor:
        options.append("env.editor=true")
    if config.env.executable:
        options.append(f"env.executable={config.env.executable}")
    return command("sb3_control.enjoy", *options)


def get_diagnose_command(run: Path) -> str:
    return command("sb3_control.diagnose", f"run_dir={_format_path(run)}")


def describe_next_steps(config: Config, run: Path) -> str:
    """Return the commands that show a finished run's policy, and write its report."""
    report = command("sb3_control.compare", f"run_dir={_format_path(run)}")
    return f"Watch the policy: {get_enjoy_command(config, run)}\nWrite the report: {report}"


def _format_path(run: Path) -> str:
    """Format a run's path. ``.`` becomes absolute, since ``hydra.job.chdir`` leaves the user's directory."""
    return path_argument(run.absolute() if run == Path() else run)
