"""Every training option: its type, limits, default and one line of help."""

import re
from typing import Annotated, Any, Literal

import gymnasium
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    model_validator,
)

from ..wrappers import TASKS, Parameters, Task
from .algorithms import AlgoInfo, algo_info
from .roles import Role, keys_of
from .tree import Tree, flatten, within

FUNCTIONS = "python"
"""This is the Gymnasium namespace of envs that were given as functions.

Such an id holds in one process only.
"""
DEFAULT_EPISODES = 1000


def _no_flag(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


def _ordered(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] > bounds[1]:
        raise ValueError("should be a range [low,high]")
    return bounds


def _checkpoint_name(name: str) -> str:
    if not re.fullmatch(r"best|last|step-\d{1,12}", name):
        raise ValueError("should be best, last, or a kept checkpoint such as step-000000010240")
    return name


Number = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_no_flag)]
Positive = Annotated[Number, Field(gt=0)]
NonNegative = Annotated[Number, Field(ge=0)]
Share = Annotated[Number, Field(ge=0, le=1)]
Range = Annotated[tuple[Number, Number], AfterValidator(_ordered)]
PositiveRange = Annotated[tuple[Positive, Positive], AfterValidator(_ordered)]
_FLOAT32 = Field(le=1e38)  # Torch refuses a larger bound.
Whole = Annotated[int, BeforeValidator(_no_flag)]
Count = Annotated[Whole, Field(ge=1)]
Natural = Annotated[Whole, Field(ge=0)]
Size = Annotated[Count, Field(lt=2**31)]
Arch = Annotated[list[Count], Field(max_length=100)]
Seed = Annotated[Natural, Field(lt=2**31)]
Text = Annotated[str, Field(min_length=1)]
Which = Annotated[str, AfterValidator(_checkpoint_name)]
Activation = Literal["relu", "leaky_relu", "tanh", "elu", "gelu", "silu"]


def option(default: object, description: str, roles: Role | None = None, **limits: Any) -> Any:
    field = Field(default, description=description, **limits)
    if roles:
        field.metadata.append(roles)
    return field


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)


class Code(Section):
    """This is a class or function of the user's, by its dotted name, with its arguments beside it."""

    model_config = ConfigDict(extra="allow", serialize_by_alias=True)

    target: Text = Field(alias="_target_")

    @model_validator(mode="before")
    @classmethod
    def _name_alone(cls, value: object) -> object:
        if isinstance(value, dict) and "_target_" not in value:
            raise ValueError("each needs a _target_, as in {_target_: my_module.MyClass}")
        return {"_target_": value} if isinstance(value, str) else value

    @property
    def arguments(self) -> Tree:
        return self.model_extra or {}


class Widths(Section):
    """This is SB3's way to give actor and critic different widths."""

    pi: Arch
    qf: Arch | None = None
    vf: Arch | None = None


class PolicyArguments(Section):
    model_config = ConfigDict(extra="allow")

    net_arch: Arch | Widths | None = option(None, "Widths of the hidden layers; null is the algorithm's own.")
    n_critics: Annotated[Count, Field(le=1000)] | None = option(None, "Number of Q-networks (off-policy).")
    log_std_init: Number | None = option(
        None, "First log of the action's standard deviation (PPO, A2C, gSDE)."
    )


class Algo(Section):
    """These are arguments of the algorithm's constructor.

    Those not listed here are checked against its signature.
    """

    model_config = ConfigDict(extra="allow")

    target: Text = Field(alias="_target_", description="The algorithm's class.")
    policy: Literal["MlpPolicy"] = option("MlpPolicy", "SB3's policy for vector observations.")
    learning_rate: Positive | None = option(None, "The actor's rate, and by default the critic's.")
    gamma: Share | None = option(None, "Discount.")
    batch_size: Count | None = option(None, "Transitions per update.")
    n_steps: Count | None = option(
        None, "Off-policy: steps of a return. On-policy: steps of a rollout.", Role.SCALED
    )
    buffer_size: Count | None = option(None, "Transitions in the replay buffer, over all agents.")
    learning_starts: Natural | None = option(
        None, "Env steps of random actions before the first update.", Role.SCALED
    )
    train_freq: Count | tuple[Count, Literal["step", "episode"]] | None = option(
        None, "Steps of the scene between rounds of updates; [1,episode] needs a single agent.", Role.SCALED
    )
    gradient_steps: Annotated[Whole, Field(ge=-1, lt=2**31)] | None = option(
        None, "Updates per round; -1 is one per transition.", Role.SCALED
    )
    tau: Annotated[Share, Field(gt=0)] | None = option(None, "How far a target network moves at a time.")
    target_update_interval: Count | None = option(None, "Actor updates between moves of the targets.")
    policy_delay: Count | None = option(None, "Critic updates per actor update (TD3).")
    target_policy_noise: NonNegative | None = option(
        None, "Standard deviation of the target action's noise (TD3)."
    )
    target_noise_clip: Annotated[NonNegative, _FLOAT32] | None = option(None, "Bound on that noise (TD3).")
    ent_coef: NonNegative | Annotated[str, Field(pattern=r"^auto(_\d*\.?\d+(e-?\d+)?)?$")] | None = option(
        None, "Entropy weight; for SAC also auto, or auto_0.1 to start from 0.1."
    )
    target_entropy: Number | Literal["auto"] | None = option(None, "The entropy that auto aims at (SAC).")
    n_epochs: Size | None = option(None, "Passes over a rollout (PPO).")
    clip_range: Annotated[Positive, _FLOAT32] | None = option(
        None, "Bound on the change of the policy (PPO)."
    )
    clip_range_vf: Annotated[Positive, _FLOAT32] | None = option(
        None, "Bound on the change of the value (PPO).", Role.NULLABLE
    )
    target_kl: Positive | None = option(
        None, "KL divergence at which an update stops early (PPO).", Role.NULLABLE
    )
    gae_lambda: Share | None = option(None, "Lambda of the advantage estimate (PPO, A2C).")
    normalize_advantage: bool | None = option(None, "Standardise advantages (PPO, A2C).")
    vf_coef: NonNegative | None = option(None, "Weight of the value loss (PPO, A2C).")
    max_grad_norm: Positive | None = option(None, "Bound on the gradient's norm (PPO, A2C).")
    use_rms_prop: bool | None = option(None, "RMSprop in place of Adam (A2C).")
    rms_prop_eps: Positive | None = option(None, "RMSprop's epsilon (A2C).")
    use_sde: bool | None = option(None, "Explore with gSDE (SAC, PPO, A2C).", Role.NETWORK)
    sde_sample_freq: Whole | None = option(None, "Steps between draws of gSDE's noise; -1 is each rollout.")
    use_sde_at_warmup: bool | None = option(None, "gSDE in place of random actions at the start (SAC).")
    policy_kwargs: Annotated[PolicyArguments, Role.NETWORK] = PolicyArguments()

    @property
    def name(self) -> str:
        return self.target.rpartition(".")[2].lower()

    @property
    def info(self) -> AlgoInfo:
        return algo_info(self.target, flatten(self.model_dump(exclude_unset=True)))

    @property
    def off_policy(self) -> bool:
        return self.buffer_size is not None


class Stage(Section):
    """A stage of a curriculum has values or ranges of the task's parameters, and the score that ends it."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Number | Range]

    until: Number | None = None

    @property
    def parameters(self) -> Parameters:
        return self.__pydantic_extra__


class Env(Section):
    name: Text = option("env", "The task's name in directories and reports.", Role.TEXT)
    id: Text | None = option(None, "Gymnasium id of the task; null for any Unity build.")
    num_agents: Count | None = option(
        None, "Agents that act together, in each player; null is 1, or what it has."
    )
    solve_score: Number | None = option(
        None, "Solved once the window's mean reaches this.", Role.SOLVE_RULE | Role.TRAINING_ONLY
    )
    solve_window: Count = option(100, "Episodes in that window.", Role.SOLVE_RULE | Role.TRAINING_ONLY)
    recent_lives: Size | None = option(
        None, "Lives that choose the best policy; null is max(agents, 10).", Role.TRAINING_ONLY
    )
    max_episode_steps: Count | None = option(
        None, "Steps of a life at most, in place of Gymnasium's limit.", Role.TASK
    )
    frame_stack: Annotated[Count, Field(le=1000)] = option(
        1, "The policy sees so many last observations.", Role.NETWORK
    )
    goal_size: Positive | PositiveRange | None = option(
        None, "Diameter of Reacher's goal, or [low,high].", Role.TASK
    )
    goal_speed: Number | Range | None = option(
        None, "Its top speed in degrees per tick, or [low,high].", Role.TASK
    )
    curriculum: list[Stage] = option([], "Stages before the task itself, as [{goal_size:9,until:20}].")
    kwargs: Tree = option(
        {}, "Arguments of gymnasium.make, as +env.kwargs.g=9.81.", Role.TASK | Role.ARGUMENTS
    )
    wrappers: list[Code] = option(
        [], "Gymnasium wrappers, the first innermost. Scores stay the task's own.", Role.CODE | Role.ARGUMENTS
    )
    executable: Text | None = option(
        None, "A Unity player to run the task in.", Role.SETUP | Role.TEXT | Role.PATH
    )
    editor: bool = option(False, "Wait for the Unity Editor in place of a player.")
    protocol: Literal["auto", "api4", "mlagents"] = option(
        "auto", "What the player speaks.", Role.PLAYER | Role.CONNECTION
    )
    behavior: Text | None = option(
        None, "The one behaviour or brain that learns; null is all.", Role.PLAYER | Role.TASK | Role.TEXT
    )
    others: Text | dict[str, Text] | None = option(
        None,
        "Who plays the other behaviours: a run, an ONNX file or random, or {NAME:that}; null sends zeros.",
        Role.PLAYER | Role.TASK | Role.PATH,
    )
    reset_parameters: dict[str, Number | Range] = option(
        {}, "For the player, as +env.reset_parameters.mass=2, or [low,high].", Role.PLAYER | Role.TASK
    )
    players: Annotated[Count, Field(le=128)] = option(
        1, "Copies of the player, which run as one scene.", Role.PLAYER
    )
    num_areas: Annotated[Count, Field(le=10_000)] = option(
        1, "Copies that a TrainingAreaReplicator makes.", Role.PLAYER
    )
    group_reward: bool = option(True, "Add the reward of an agent's group to its own.", Role.TASK)
    side_channels: list[Code] = option(
        [],
        "The project's own, as SideChannel classes of mlagents_envs.",
        Role.PLAYER | Role.TASK | Role.SETUP | Role.CODE | Role.ARGUMENTS,
    )
    overlap: bool = option(
        True,
        "Make off-policy updates while the player computes.",
        Role.PLAYER | Role.SETUP | Role.TRAINING_ONLY,
    )
    headless: bool = option(True, "Run the player without a window.", Role.PLAYER | Role.CONNECTION)
    time_scale: Positive | None = option(
        None, "Multiple of real time; null is fast. API-4 knows 1 and fast.", Role.PLAYER | Role.SETUP
    )
    timeout: Positive = option(60.0, "Seconds to wait for the player.", Role.CONNECTION)
    max_restarts: Natural = option(3, "Restarts of a player that dies or stalls.", Role.CONNECTION)
    port: Annotated[Count, Field(le=65535)] | None = option(
        None, "Loopback port of the first player; null picks free ones.", Role.PLAYER | Role.CONNECTION
    )

    @property
    def task(self) -> Task | None:
        """These are the facts of a built-in task, wherever it runs."""
        return TASKS.get(self.id or "")

    @property
    def own_life_steps(self) -> int | None:
        """This is the task's own limit on a life, if that is known without opening it."""
        spec = gymnasium.registry.get((self.id or "").rpartition(":")[2])
        registered = self.task.life_steps if self.task else getattr(spec, "max_episode_steps", None)
        given = self.kwargs.get("max_episode_steps")
        return (given if given > 0 else None) if isinstance(given, int) else registered

    @property
    def all_agents(self) -> int:
        """This counts the agents of all players. Until a player has told its own number, it is a guess."""
        return (self.num_agents or 1) * self.players

    @property
    def stages(self) -> list[Parameters]:
        """Each stage's parameters; the last are the task's own. One that only stages set keeps its value."""
        built_in = {name: getattr(self, name) for name in (self.task.parameters if self.task else ())}
        own = {name: value for name, value in built_in.items() if value is not None} | self.reset_parameters
        so_far: Parameters = {}
        stages: list[Parameters] = []
        for stage in self.curriculum:
            so_far = {**so_far, **stage.parameters}
            stages.append({**so_far, **own, **stage.parameters})
        is_open = self.curriculum and self.curriculum[-1].until is None
        return stages if is_open else [*stages, {**so_far, **own}]

    @property
    def has_features(self) -> bool:
        return self.task is not None and self.task.has_features

    @property
    def is_function(self) -> bool:
        return (self.id or "").startswith(f"{FUNCTIONS}/")

    @property
    def backend(self) -> str:
        if self.executable or self.editor:
            return "Unity"
        return "built-in" if self.task else "gymnasium"

    def without_player(self) -> "Env":
        """Return the same task on the built-in simulator."""
        defaults = {
            name: getattr(Env(), name) for name in ("executable", "editor", *keys_of(Env, Role.PLAYER))
        }
        return self.model_copy(update=defaults)


class Net(Section):
    extractor: Code | None = option(
        None, "An SB3 features extractor, before the hidden layers.", Role.CODE | Role.ARGUMENTS
    )
    memory: Annotated[Count, Field(le=4096, multiple_of=2)] | None = option(
        None, "Size of an LSTM's state, as Unity's memory_size; it has half as many units (PPO, A2C)."
    )
    sequence_length: Size = option(64, "The memory is trained on at most so many steps in a row.")
    critic_arch: Arch | None = option(None, "The critic's widths; null is the actor's.")
    activation: Activation | None = option(None, "Null is SB3's: relu off-policy, tanh on-policy.")
    norm: Literal["none", "batch", "layer"] = option("none", "Normalisation of hidden layers.")
    norm_in: Literal["both", "actor", "critic"] = option("both", "The networks that have it.")
    norm_layers: list[Count] | None = option(None, "The layers that have it, from 1; null is all.")
    norm_position: Literal["before", "after"] = option("before", "Before or after the activation.")
    target_statistics: Literal["running", "batch"] = option(
        "running", "What batch norm divides by in target networks: SB3's way, or that of most published code."
    )
    action_layer: Count = option(1, "The critic's layer that the action enters (off-policy).")
    init: Literal["sb3", "fan_in"] = option(
        "sb3", "fan_in: uniform in 1/sqrt(fan-in), with a small last layer."
    )
    last_layer_bound: Annotated[Positive, _FLOAT32] = option(
        3e-3, "Bound on the last layer's first weights under fan_in."
    )


class Schedule(Section):
    """This is a factor that goes from 1 to ``final`` and stays there."""

    kind: Literal["constant", "linear", "exponential"] = option("constant", "How the factor falls from 1.")
    final: NonNegative = option(0.1, "The factor at the end.")
    steps: Count = option(1_000_000, "Env steps until the end, whatever the budget.")

    def factor(self, env_steps: int) -> float:
        progress = 0.0 if self.kind == "constant" else min(env_steps / self.steps, 1.0)
        return float(self.final**progress) if self.kind == "exponential" else 1 + (self.final - 1) * progress


class Plateau(Section):
    score: Number | None = option(None, "Thin the updates while recent lives score this much.")
    share: Annotated[Share, Field(gt=0)] = option(
        0.1, "The share of updates (on-policy: of rollouts) kept meanwhile."
    )


class Optim(Section):
    critic_learning_rate: Positive | None = option(None, "Null is algo.learning_rate.")
    actor_weight_decay: NonNegative = option(0.0, "L2 penalty on the actor.")
    critic_weight_decay: NonNegative = option(0.0, "L2 penalty on the critic.")
    max_grad_norm: Positive | None = option(None, "Bound on each network's gradient norm (off-policy).")
    schedule: Schedule = Schedule()
    plateau: Plateau = Plateau()
    saturation_penalty: NonNegative = option(0.0, "Keeps actions off their bounds (DDPG, TD3, D4PG).")


class Noise(Section):
    kind: Literal["none", "gaussian", "ou"] = option("none", "Noise on each agent's action (off-policy).")
    sigma: NonNegative = option(0.1, "Standard deviation of each step's draw, for actions in [-1, 1].")
    theta: Share = option(0.15, "The share by which OU noise returns to 0 each step.")
    schedule: Schedule = Schedule()


class Replay(Section):
    prioritized: bool | Literal["auto"] = option(
        False, "Sample by TD error (DDPG, TD3, SAC, D4PG). auto: unless the class has its own train()."
    )
    alpha: Share = option(0.6, "Exponent of the priorities.")
    beta: Share = option(0.4, "First exponent of the importance weights.")
    beta_steps: Count = option(1_000_000, "Env steps in which beta rises to 1.")
    agents_per_step: Count | None = option(None, "Learn from this many agents, drawn anew each step.")


class Normalize(Section):
    obs: bool = option(False, "Standardise observations by their running mean and variance.", Role.NETWORK)
    reward: bool = option(False, "Divide rewards by the running standard deviation of returns.")
    clip: Positive = option(10.0, "Bound on normalised values.", Role.NETWORK)
    return_spread: Positive = option(
        1.0, "Multiplies the normalised rewards, so that returns have this standard deviation."
    )


class SelfPlay(Section):
    enabled: bool = option(False, "One team learns at a time, against snapshots of the others.")
    save_steps: Count = option(5000, "Env steps between two snapshots.")
    swap_steps: Count = option(500, "Env steps between two draws of the opponent.")
    team_change: Count | None = option(None, "Env steps of a team's turn at least; null is save_steps.")
    window: Annotated[Count, Field(le=1000)] = option(20, "Snapshots to keep.")
    latest_ratio: Share = option(0.3, "The share of opponents that are the latest policy.")
    initial_elo: Number = option(1200.0, "The rating of the untrained policy.")


class Checkpoint(Section):
    seconds: Positive | None = option(60.0, "Time between checkpoints; longer if writing would pass 4%.")
    steps: Count | None = option(None, "Also write one every so many env steps.")
    keep: Count = option(2, "Checkpoints to keep.")


class Eval(Section):
    every: Count | None = option(None, "Play without noise, on a scene of its own, every so many episodes.")
    episodes: Count = option(1, "Episodes of each such evaluation.")
    seed: Seed = option(3_000_017, "Seeds their scene. enjoy and compare have another.")
    choose_best: bool = option(False, "Let those evaluations choose the best policy.")


class Wandb(Section):
    mode: Literal["auto", "online", "offline", "disabled"] = option(
        "auto", "auto follows WANDB_MODE and `wandb offline`, else is online if there are credentials."
    )
    project: Text = option(
        "sb3_control",
        "W&B project; unless given, WANDB_PROJECT wins.",
        Role.TEXT,
        pattern=r"^[^/\\#?%:]{1,128}$",
    )
    entity: Text | None = option(None, "W&B team or user; null is WANDB_ENTITY.", Role.TEXT)
    name: Text | None = option(None, "Null is WANDB_NAME, or the run directory's name.", Role.TEXT)
    group: Text | None = option(None, "Null is WANDB_RUN_GROUP, or the sweep's name.", Role.TEXT)
    tags: list[Annotated[Text, Field(max_length=64)]] = option([], "W&B tags; unless given, WANDB_TAGS.")
    video: bool | Literal["auto"] = option(
        "auto", "Film the best policy at the end, on a copy of the task; auto: if it is ours or Gymnasium's."
    )


class Config(Section):
    """This is the config of one training run."""

    seed: Seed = option(0, "Seeds the networks, the exploration and the scene.", Role.LABEL)
    episodes: Count | None = option(
        None,
        f"The most episodes of the run; null is {DEFAULT_EPISODES}, unless max_env_steps is set.",
        Role.BUDGET,
    )
    max_env_steps: Count | None = option(
        None, "Stop after the rollout that reaches this many env steps.", Role.BUDGET
    )
    stop_on_solve: bool = option(True, "Stop once the task is solved.", Role.BUDGET)
    features: Literal["auto", "derived", "raw"] = option(
        "auto", "auto is derived for Reacher, else raw.", Role.NETWORK
    )
    reward_scale: Positive = option(1.0, "Multiplies the rewards that are learnt from, never the scores.")
    device: str = option(
        "auto", "auto, cpu, cuda, cuda:N or mps.", Role.COMPUTE, pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$"
    )
    threads: Annotated[Count, Field(le=1024)] | Literal["auto"] = option(
        "auto", "Torch's threads; auto is 1 unless the networks are large.", Role.COMPUTE
    )
    console: Literal["auto", "plain", "quiet"] = option(
        "auto", "auto draws a progress bar on a terminal.", Role.LOGGING
    )
    tensorboard: bool = option(False, "Also write TensorBoard events into the run directory.", Role.LOGGING)
    note: Annotated[str, Field(max_length=2000)] | None = option(
        None, "Your own words, for reports and W&B.", Role.LOGGING | Role.TEXT
    )
    recipe: Text | None = option(None, "A label: the tuned or general file in use, or defaults.", Role.LABEL)
    resume: Text | None = option(
        None, "A run directory to continue in place.", Role.LOGGING | Role.TEXT | Role.PATH
    )
    init_from: Text | None = option(
        None, "A run directory whose weights and normaliser start this run.", Role.TEXT | Role.PATH
    )
    init_checkpoint: Which = option("best", "Which of its policies init_from takes: best, last or step-N.")
    trust: bool = option(
        False, "Let resume and init_from run the code or player that their run names.", Role.LOGGING
    )
    callbacks: list[Code] = option([], "SB3 callbacks.", Role.SETUP | Role.CODE | Role.ARGUMENTS)
    behaviors: dict[str, Tree] = option(
        {}, "A Unity behaviour's own settings, as +behaviors.NAME.algo.gamma=0.9.", Role.PLAYER
    )
    algo: Algo
    env: Env
    net: Annotated[Net, Role.NETWORK] = Net()
    optim: Optim = Optim()
    noise: Noise = Noise()
    replay: Replay = Replay()
    normalize: Normalize = Normalize()
    selfplay: SelfPlay = SelfPlay()
    eval: Annotated[Eval, Role.EVALUATION] = Eval()
    checkpoint: Annotated[Checkpoint, Role.LOGGING] = Checkpoint()
    wandb: Annotated[Wandb, Role.LOGGING] = Wandb()

    @property
    def most_episodes(self) -> int | None:
        """This is None where env steps alone are the budget."""
        return self.episodes or (None if self.max_env_steps else DEFAULT_EPISODES)

    @property
    def widths(self) -> tuple[list[int], list[int]]:
        """These are the widths of the actor's and the critic's layers.

        Without a ``net_arch``, they are a guess.
        """
        arch = self.algo.policy_kwargs.net_arch
        if isinstance(arch, Widths):
            actor, critic = arch.pi, arch.qf if self.algo.off_policy else arch.vf
        else:
            actor, critic = [64, 64] if arch is None else arch, None
        return actor, next(widths for widths in (self.net.critic_arch, critic, actor) if widths is not None)


def option_keys(roles: Role) -> tuple[str, ...]:
    """Return the dotted keys of the training options and sections that have any of these roles."""
    return keys_of(Config, roles)


def has_role(key: str, roles: Role) -> bool:
    """Return whether a training option, or a section that holds it, has any of these roles."""
    return within(key, option_keys(roles))


def task_keys(in_a_player: bool) -> tuple[str, ...]:
    """Return the options that a run keeps for as long as its task is the one chosen."""
    every = option_keys(Role.TASK | Role.SOLVE_RULE)
    return every if in_a_player else tuple(key for key in every if not has_role(key, Role.PLAYER))


def plain(config: Config) -> Tree:
    """Return ``config`` as a run's ``config.yaml`` holds it."""
    values = config.model_dump(mode="json")
    values["algo"] = config.algo.model_dump(mode="json", by_alias=True, exclude_unset=True)
    return values
