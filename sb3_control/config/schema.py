"""Every training option: its type, limits, default and one line of help."""

from collections.abc import Collection
from typing import Annotated, Literal, NamedTuple

from pydantic import (
    ConfigDict,
    Field,
)

from .env import Env
from .fields import (
    FLOAT32,
    Activation,
    Arch,
    Code,
    Count,
    Natural,
    NonNegative,
    Number,
    Positive,
    Role,
    Section,
    Seed,
    Share,
    Size,
    Text,
    Tree,
    Which,
    Whole,
    flatten,
    keys_of,
    option,
    within,
)

# MERGED: This table says what each of our algorithms takes.


class AlgoInfo(NamedTuple):
    name: str
    """This is the name of its file in ``conf/algo``."""
    marker: str
    """A config with this key, and no key of an earlier entry, was made from that file."""
    off_policy: bool
    needs_noise: bool = False
    """Its policy is deterministic, so it explores only through ``noise``."""


ALGORITHMS = (
    AlgoInfo("d4pg", "policy_kwargs.n_atoms", off_policy=True, needs_noise=True),
    AlgoInfo("tqc", "top_quantiles_to_drop_per_net", off_policy=True),
    AlgoInfo("td3", "policy_delay", off_policy=True, needs_noise=True),
    AlgoInfo("sac", "target_entropy", off_policy=True),
    AlgoInfo("ddpg", "buffer_size", off_policy=True, needs_noise=True),
    AlgoInfo("ppo", "n_epochs", off_policy=False),
    AlgoInfo("trpo", "cg_max_steps", off_policy=False),
    AlgoInfo("a2c", "use_rms_prop", off_policy=False),
)
_UNKNOWN = AlgoInfo("", "", off_policy=False)


def algo_info(target: str, keys: Collection[str]) -> AlgoInfo:
    """Find an algorithm by the name of its class. A user's class is known by the keys of its arguments."""
    name = target.rpartition(".")[2].lower()
    by_name = [info for info in ALGORITHMS if info.name == name]
    by_marker = [info for info in ALGORITHMS if info.marker in keys]
    return [*by_name, *by_marker, _UNKNOWN][0]


# MERGED: Every training option: its type, limits, default and one line of help.

DEFAULT_EPISODES = 1000
TRAINER_FILE = "trainer file"
"""The ``recipe`` of a run that ``learn`` has begun."""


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
    target_noise_clip: Annotated[NonNegative, FLOAT32] | None = option(None, "Bound on that noise (TD3).")
    ent_coef: NonNegative | Annotated[str, Field(pattern=r"^auto(_\d*\.?\d+(e-?\d+)?)?$")] | None = option(
        None, "Entropy weight; for SAC also auto, or auto_0.1 to start from 0.1."
    )
    target_entropy: Number | Literal["auto"] | None = option(None, "The entropy that auto aims at (SAC).")
    n_epochs: Size | None = option(None, "Passes over a rollout (PPO).")
    clip_range: Annotated[Positive, FLOAT32] | None = option(None, "Bound on the change of the policy (PPO).")
    clip_range_vf: Annotated[Positive, FLOAT32] | None = option(
        None, "Bound on the change of the value (PPO).", Role.NULLABLE
    )
    target_kl: Positive | None = option(
        None, "KL divergence at which an update stops early (PPO).", Role.NULLABLE
    )
    gae_lambda: Share | None = option(
        None, "Lambda of the advantage estimate (on-policy); null follows the actions.", Role.SCALED
    )
    normalize_advantage: bool | None = option(
        None, "Standardise advantages (on-policy); null does so without a memory.", Role.SCALED
    )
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
    scale_actions: bool = option(True, "An on-policy actor works from -1 to 1, whatever the bounds.")
    action_layer: Count = option(1, "The critic's layer that the action enters (off-policy).")
    init: Literal["sb3", "fan_in", "kaiming"] = option(
        "sb3", "fan_in: uniform in 1/sqrt(fan-in), with a small last layer; kaiming: as in ML-Agents."
    )
    last_layer_bound: Annotated[Positive, FLOAT32] = option(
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
    target_kl: Positive | None = option(
        None, "The actor's rate falls while updates move the policy by more than this KL divergence (PPO)."
    )
    schedule: Schedule = Schedule()
    plateau: Plateau = Plateau()
    gamma_schedule: Schedule = Schedule()
    lambda_schedule: Schedule = Schedule()
    entropy_schedule: Schedule = Schedule()
    clip_schedule: Schedule = Schedule()
    rollout_size: Count | None = option(
        None, "Transitions of a rollout, if algo.n_steps is null; null is 1,024."
    )
    time_horizon: Count | None = option(None, "An advantage looks at most so many steps ahead (on-policy).")
    critic_lambda: Share | None = option(
        None, "Lambda of the critic's returns if every step is rewarded; with fewer it nears algo.gae_lambda."
    )
    normalize_rollout: bool = option(False, "Standardise advantages over a whole rollout (on-policy).")
    count_padding: bool = option(
        False, "A life's last sequence counts as net.sequence_length steps of a rollout and a batch."
    )
    steps_per_update: Positive | None = option(
        None, "Transitions for each update, in place of algo.gradient_steps (off-policy)."
    )
    update_factor: Count = option(1, "Multiplies the updates, or PPO's epochs. Raise it for a slow env.")
    saturation_penalty: NonNegative = option(0.0, "Keeps actions off their bounds (DDPG, TD3, D4PG).")


class Noise(Section):
    kind: Literal["none", "gaussian", "ou"] = option("none", "Noise on each agent's action (off-policy).")
    sigma: NonNegative = option(0.1, "Standard deviation of each step's draw, for actions in [-1, 1].")
    color: Annotated[NonNegative, Field(le=2)] = option(
        0.0, "How long any algorithm's exploration keeps its direction: 0 is white, 1 pink and 2 red."
    )
    color_steps: Count | None = option(None, "Env steps after which exploration is white; null keeps it.")
    color_until_paid: bool = option(False, "Exploration is white once one step in 50 has earned a reward.")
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


class Curiosity(Section):
    icm: NonNegative = option(0.0, "Weight of a reward for steps whose outcome surprises; try 0.02.")
    rnd: NonNegative = option(0.0, "Weight of a reward for observations that are new; try 0.001.")
    net_arch: Annotated[Arch, Field(min_length=1)] = option([128, 128], "Widths of their networks.")
    learning_rate: Positive = option(3e-4, "The rate of those.")


class Imitation(Section):
    demos: Text | None = option(
        None, "A .demo file, or a folder of them.", Role.TEXT | Role.PATH | Role.SETUP
    )
    cloning: NonNegative = option(1.0, "Behavioural cloning's rate, as a multiple of the actor's; 0 is none.")
    cloning_steps: Count | None = option(None, "Env steps in which that rate falls to 0; null keeps it.")
    cloning_epochs: Count = option(3, "Passes after each rollout, or off-policy each 1,024 transitions.")
    cloning_samples: Count | None = option(4096, "Samples of such a pass at most; null is all.")
    batch_size: Count = option(256, "Samples of each of its updates.")
    gail: NonNegative = option(0.0, "Weight of a reward for steps that pass for the demonstrations' (GAIL).")
    gail_demos: Text | None = option(
        None, "GAIL's own demonstrations; null is demos.", Role.TEXT | Role.PATH | Role.SETUP
    )
    gail_actions: bool = option(True, "GAIL judges the actions too.")
    net_arch: Annotated[Arch, Field(min_length=1)] = option([128, 128], "Widths of GAIL's discriminator.")
    learning_rate: Positive = option(3e-4, "The discriminator's rate.")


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
    task_reward: NonNegative = option(1.0, "Weight of the task's own reward beside curiosity and GAIL.")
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
    curiosity: Curiosity = Curiosity()
    imitation: Imitation = Imitation()
    selfplay: SelfPlay = SelfPlay()
    eval: Annotated[Eval, Role.EVALUATION] = Eval()
    checkpoint: Annotated[Checkpoint, Role.LOGGING] = Checkpoint()
    wandb: Annotated[Wandb, Role.LOGGING] = Wandb()

    @property
    def most_episodes(self) -> int | None:
        """This is None where env steps alone are the budget."""
        return self.episodes or (None if self.max_env_steps else DEFAULT_EPISODES)

    @property
    def is_from_trainer_file(self) -> bool:
        return self.recipe == TRAINER_FILE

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


def env_keys(in_a_player: bool) -> tuple[str, ...]:
    """Return the options that a run keeps for as long as its task is the one chosen."""
    every = option_keys(Role.ENV | Role.SOLVE_RULE)
    return every if in_a_player else tuple(key for key in every if not has_role(key, Role.PLAYER))


def plain(config: Config) -> Tree:
    """Return ``config`` as a run's ``config.yaml`` holds it."""
    values = config.model_dump(mode="json")
    values["algo"] = config.algo.model_dump(mode="json", by_alias=True, exclude_unset=True)
    return values
