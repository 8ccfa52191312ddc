"""The reference pages of the docs, written from the schema and from the docstrings."""

import inspect
import re
from operator import attrgetter

import sb3_control
from sb3_control.config.fields import fields, is_under
from sb3_control.config.overrides import format_value
from sb3_control.config.schema import Config

OPTIONS_INTRO = """# Training options

Set an option as `KEY=VALUE`. The defaults here hold unless the env's file or a recipe sets another, and
`--cfg job` prints those in force. Any other argument of the algorithm's class works as `+algo.NAME=VALUE`.
The other commands list their options with `--help`.
"""
# An option goes under the topic that names it most exactly.
TOPICS = {
    "Common options": """seed episodes max_env_steps stop_on_solve env.num_agents env.solve_score
        algo.learning_rate algo.gamma algo.batch_size algo.policy_kwargs.net_arch resume init_from""",
    "The env": "env features",
    "The algorithm": "algo",
    "Networks": "net",
    "Optimization": "optim",
    "Exploration and replay": "noise replay",
    "Normalization and rewards": "normalize reward_scale task_reward",
    "Evaluation and checkpoints": "eval checkpoint init_checkpoint",
    "Logging": "console tensorboard note recipe wandb",
    "Compute and your own code": "device threads env.workers callbacks trust",
    "Unity": """env.executable env.editor env.protocol env.behavior env.others env.lessons env.arguments
        env.engine env.players env.num_areas env.group_reward env.side_channels env.overlap env.headless
        env.time_scale env.timeout env.max_restarts env.port behaviors""",
    "Self-play": "selfplay",
    "Demonstrations and curiosity": "imitation curiosity",
}
API_INTRO = """# API reference

These names are in `sb3_control`. [Python](python.md) explains how to use them,
and `help()` shows an example of each.
"""
FUNCTIONS = """configure fit open_run load_policy evaluate export_policy compare_runs tune_settings
    diagnose_run make_env"""
METHODS = {"Policy": "predict"}
OTHER_NAMES = """callbacks.SolveCallback wrappers.Scene wrappers.Step wrappers.AgentSpec wrappers.SceneError
    wrappers.ReacherScene wrappers.CrawlerScene wrappers.UnityScene wrappers.GymScene wrappers.SceneVecEnv
    wrappers.SceneVectorEnv wrappers.SceneEnv agents.DDPG agents.TD3 agents.SAC agents.D4PG agents.PPO
    agents.A2C unityagents.UnityEnvironment unityagents.install"""


def get_topic(key):
    matches = [
        (len(name), topic) for topic in TOPICS for name in TOPICS[topic].split() if is_under(key, (name,))
    ]
    return max(matches)[1]


def options_page():
    sections = {topic: f"\n## {topic}\n\n" for topic in TOPICS}
    for key, field in fields(Config):
        literal = re.search(r"Literal\[(.*?)\]", str(field.annotation))
        names = re.findall(r"'(\w+)'", literal[1]) if literal else []
        is_described = all(name in field.description for name in names) or key.startswith("algo.")
        lead = "Its keys are" if field.default == {} else "One of"
        choices = "" if is_described or len(names) < 2 else f" {lead} {', '.join(names)}."
        default = "" if key.startswith("algo.") else f"={format_value(field.default)}"
        sections[get_topic(key)] += f"- `{key}{default}`: {field.description}{choices}\n"
    return OPTIONS_INTRO + "".join(sections.values())


def to_markdown(thing):
    """Return a docstring as Markdown, without its example."""
    text = re.sub(r"(?<=\S)\n(?!\n|:)\s*", " ", inspect.getdoc(thing).partition("\n\nExample:")[0])
    text = re.sub(r"^:param (\w+):", r"- `\1`:", text, flags=re.M)
    text = re.sub(r"^:raises (\w+):", r"- Raises `\1`", text, flags=re.M).replace(":return:", "- Returns")
    return re.sub(r":\w+:(?=`)", "", text).replace("``", "`")


def summary(thing):
    return to_markdown(thing).partition("\n")[0]


def signature(function):
    parameters = [
        each.replace(annotation=each.empty) for each in inspect.signature(function).parameters.values()
    ]
    return function.__name__ + str(inspect.Signature([each for each in parameters if each.name != "self"]))


def api_page():
    parts = [API_INTRO, "## Functions\n"]
    for function in attrgetter(*FUNCTIONS.split())(sb3_control):
        parts.append(f"### {function.__name__}\n\n`{signature(function)}`\n\n{to_markdown(function)}\n")
    parts.append("## Classes\n")
    for name in sorted(set(sb3_control.__all__) - set(FUNCTIONS.split())):
        cls = getattr(sb3_control, name)
        methods = [getattr(cls, method) for method in METHODS.get(name, "").split()]
        listed = "".join(f"\n- `{signature(method)}`: {summary(method)}" for method in methods)
        parts.append(f"### {name}\n\n{to_markdown(cls)}\n{listed}".rstrip() + "\n")
    others = (f"- `{name}`: {summary(attrgetter(name)(sb3_control))}" for name in OTHER_NAMES.split())
    return "\n".join([*parts, "## Envs, algorithms and the course's client\n", *others, ""])


GENERATED = {"options.md": options_page, "api.md": api_page}
