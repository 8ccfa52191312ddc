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
    Needs,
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


# What several options need in order to have an effect.
_NOISE = Needs("noise.kind=gaussian or ou", lambda c: c.noise.kind != "none")
_PRIORITIES = Needs("replay.prioritized=true", lambda c: c.replay.prioritized)
_NORM = Needs("a net.norm", lambda c: c.net.norm != "none")
_MEMORY = Needs("net.memory", lambda c: c.net.memory)
_SELF_PLAY = Needs("selfplay.enabled=true", lambda c: c.selfplay.enabled)
_ON_POLICY = Needs("an on-policy algorithm", lambda c: not c.algo.off_policy)
_COLOR = Needs("noise.color", lambda c: c.noise.color)
_GSDE = Needs("algo.use_sde=true", lambda c: c.algo.use_sde)
_EVALUATION = Needs("eval.every", lambda c: c.eval.every)
_CURIOSITY = Needs("curiosity.icm or curiosity.rnd", lambda c: c.curiosity.icm or c.curiosity.rnd)
_CLONING = Needs("imitation.demos and cloning", lambda c: c.imitation.demos and c.imitation.cloning)
_GAIL = Needs("imitation.gail", lambda c: c.imitation.gail)
_SEVERAL_UPDATES = Needs(
    "algo=ppo, or an off-policy algorithm",
    lambda c: c.algo.off_policy or c.algo.n_epochs or c.optim.update_factor == 1,
)


class Widths(Section):
    """This is SB3's way to give actor and critic different widths."""

    pi: Arch
    qf: Arch | None = None
    vf: Arch | None = None


class PolicyArguments(Section):
    model_config = ConfigDict(extra="allow")

    net_arch: Arch | Widths | None = None
    """Widths of the hidden layers; null is the algorithm's own."""
    n_critics: Annotated[Count, Field(le=1000)] | None = None
    """Number of Q-networks (off-policy)."""
    log_std_init: Number | None = option(
        None, Needs("algo.use_sde=true", lambda c: c.algo.use_sde or not c.algo.off_policy)
    )
    """First log of the action's standard deviation (PPO, A2C, gSDE)."""


class Algo(Section):
    """These are arguments of the algorithm's constructor.

    Those not listed here are checked against its signature.
    """

    model_config = ConfigDict(extra="allow")

    target: Text = Field(alias="_target_", description="The algorithm's class.")
    policy: Literal["MlpPolicy"] = "MlpPolicy"
    """SB3's policy for vector observations."""
    learning_rate: Positive | None = None
    """The actor's rate, and by default the critic's."""
    gamma: Share | None = None
    """Discount."""
    batch_size: Count | None = None
    """Transitions per update."""
    n_steps: Count | None = option(None, Role.SCALED)
    """Off-policy: steps of a return. On-policy: steps of a rollout."""
    buffer_size: Count | None = None
    """Transitions in the replay buffer, over all agents."""
    learning_starts: Natural | None = option(None, Role.SCALED)
    """Env steps of random actions before the first update."""
    train_freq: Count | tuple[Count, Literal["step", "episode"]] | None = option(None, Role.SCALED)
    """Steps of the scene between rounds of updates; [1,episode] needs a single agent."""
    gradient_steps: Annotated[Whole, Field(ge=-1, lt=2**31)] | None = option(None, Role.SCALED)
    """Updates per round; -1 is one per transition."""
    tau: Annotated[Share, Field(gt=0)] | None = None
    """How far a target network moves at a time."""
    target_update_interval: Count | None = None
    """Actor updates between moves of the targets."""
    policy_delay: Count | None = None
    """Critic updates per actor update (TD3)."""
    target_policy_noise: NonNegative | None = None
    """Standard deviation of the target action's noise (TD3)."""
    target_noise_clip: Annotated[NonNegative, FLOAT32] | None = None
    """Bound on that noise (TD3)."""
    ent_coef: NonNegative | Annotated[str, Field(pattern=r"^auto(_\d*\.?\d+(e-?\d+)?)?$")] | None = None
    """Entropy weight; for SAC also auto, or auto_0.1 to start from 0.1."""
    target_entropy: Number | Literal["auto"] | None = option(
        None, Needs("algo.ent_coef=auto", lambda c: isinstance(c.algo.ent_coef, str))
    )
    """The entropy that auto aims at (SAC)."""
    n_epochs: Size | None = None
    """Passes over a rollout (PPO)."""
    clip_range: Annotated[Positive, FLOAT32] | None = None
    """Bound on the change of the policy (PPO)."""
    clip_range_vf: Annotated[Positive, FLOAT32] | None = option(None, Role.NULLABLE)
    """Bound on the change of the value (PPO)."""
    target_kl: Positive | None = option(None, Role.NULLABLE)
    """KL divergence at which an update stops early (PPO)."""
    gae_lambda: Share | None = option(None, Role.SCALED)
    """Lambda of the advantage estimate (on-policy); null follows the actions."""
    normalize_advantage: bool | None = option(None, Role.SCALED)
    """Standardise advantages (on-policy); null does so without a memory."""
    vf_coef: NonNegative | None = None
    """Weight of the value loss (PPO, A2C)."""
    max_grad_norm: Positive | None = None
    """Bound on the gradient's norm (PPO, A2C)."""
    use_rms_prop: bool | None = None
    """RMSprop in place of Adam (A2C)."""
    rms_prop_eps: Positive | None = option(
        None, Needs("algo.use_rms_prop=true", lambda c: c.algo.use_rms_prop)
    )
    """RMSprop's epsilon (A2C)."""
    use_sde: bool | None = option(None, Role.NETWORK)
    """Explore with gSDE (SAC, PPO, A2C)."""
    sde_sample_freq: Whole | None = option(None, _GSDE)
    """Steps between draws of gSDE's noise; -1 is each rollout."""
    use_sde_at_warmup: bool | None = option(None, _GSDE)
    """gSDE in place of random actions at the start (SAC)."""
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
    extractor: Code | None = option(None, Role.CODE | Role.ARGUMENTS)
    """An SB3 features extractor, before the hidden layers."""
    memory: Annotated[Count, Field(le=4096, multiple_of=2)] | None = None
    """Size of an LSTM's state, as Unity's memory_size; it has half as many units (PPO, A2C)."""
    sequence_length: Size = option(64, _MEMORY)
    """The memory is trained on at most so many steps in a row."""
    critic_arch: Arch | None = None
    """The critic's widths; null is the actor's."""
    activation: Activation | None = None
    """Null is SB3's: relu off-policy, tanh on-policy."""
    norm: Literal["none", "batch", "layer"] = "none"
    """Normalisation of hidden layers."""
    norm_in: Literal["both", "actor", "critic"] = option("both", _NORM)
    """The networks that have it."""
    norm_layers: list[Count] | None = option(None, _NORM)
    """The layers that have it, from 1; null is all."""
    norm_position: Literal["before", "after"] = option("before", _NORM)
    """Before or after the activation."""
    target_statistics: Literal["running", "batch"] = option(
        "running", Needs("net.norm=batch", lambda c: c.net.norm == "batch")
    )
    """What batch norm divides by in target networks: SB3's way, or that of most published code."""
    scale_actions: bool = option(
        True, Needs("an on-policy algorithm", lambda c: c.net.scale_actions or not c.algo.off_policy)
    )
    """An on-policy actor works from -1 to 1, whatever the bounds."""
    action_layer: Count = 1
    """The critic's layer that the action enters (off-policy)."""
    init: Literal["sb3", "fan_in", "kaiming"] = "sb3"
    """fan_in: uniform in 1/sqrt(fan-in), with a small last layer; kaiming: as in ML-Agents."""
    last_layer_bound: Annotated[Positive, FLOAT32] = option(
        3e-3, Needs("net.init=fan_in", lambda c: c.net.init == "fan_in")
    )
    """Bound on the last layer's first weights under fan_in."""


class Schedule(Section):
    """This is a factor that goes from 1 to ``final`` and stays there."""

    kind: Literal["constant", "linear", "exponential"] = "constant"
    """How the factor falls from 1."""
    final: NonNegative = 0.1
    """The factor at the end."""
    steps: Count = 1_000_000
    """Env steps until the end, whatever the budget."""

    def factor(self, env_steps: int) -> float:
        progress = 0.0 if self.kind == "constant" else min(env_steps / self.steps, 1.0)
        return float(self.final**progress) if self.kind == "exponential" else 1 + (self.final - 1) * progress


class Plateau(Section):
    score: Number | None = None
    """Thin the updates while recent lives score this much."""
    share: Annotated[Share, Field(gt=0)] = option(
        0.1, Needs("optim.plateau.score", lambda c: c.optim.plateau.score is not None)
    )
    """The share of updates (on-policy: of rollouts) kept meanwhile."""


class Optim(Section):
    critic_learning_rate: Positive | None = None
    """Null is algo.learning_rate."""
    actor_weight_decay: NonNegative = option(
        0.0, Needs("another algo", lambda c: c.algo.name != "trpo" or not c.optim.actor_weight_decay)
    )
    """L2 penalty on the actor."""
    critic_weight_decay: NonNegative = 0.0
    """L2 penalty on the critic."""
    max_grad_norm: Positive | None = None
    """Bound on each network's gradient norm (off-policy)."""
    target_kl: Positive | None = option(
        None, Needs("algo=ppo", lambda c: c.algo.clip_range or not c.optim.target_kl)
    )
    """The actor's rate falls while updates move the policy by more than this KL divergence (PPO)."""
    schedule: Schedule = Schedule()
    plateau: Plateau = Plateau()
    gamma_schedule: Schedule = option(Schedule(), _ON_POLICY)
    lambda_schedule: Schedule = option(Schedule(), _ON_POLICY)
    entropy_schedule: Schedule = option(
        Schedule(), Needs("algo.ent_coef, on-policy", lambda c: not c.algo.off_policy and c.algo.ent_coef)
    )
    clip_schedule: Schedule = option(Schedule(), Needs("algo=ppo", lambda c: c.algo.clip_range))
    rollout_size: Count | None = option(None, _ON_POLICY)
    """Transitions of a rollout, if algo.n_steps is null; null is 1,024."""
    time_horizon: Count | None = option(None, _ON_POLICY)
    """An advantage looks at most so many steps ahead (on-policy)."""
    critic_lambda: Share | None = option(None, _ON_POLICY)
    """Lambda of the critic's returns if every step is rewarded; with fewer it nears algo.gae_lambda."""
    normalize_rollout: bool = option(False, _ON_POLICY)
    """Standardise advantages over a whole rollout (on-policy)."""
    count_padding: bool = option(False, _MEMORY)
    """A life's last sequence counts as net.sequence_length steps of a rollout and a batch."""
    steps_per_update: Positive | None = option(
        None, Needs("an off-policy algorithm", lambda c: c.algo.off_policy)
    )
    """Transitions for each update, in place of algo.gradient_steps (off-policy)."""
    update_factor: Count = option(1, _SEVERAL_UPDATES)
    """Multiplies the updates, or PPO's epochs. Raise it for a slow env."""
    saturation_penalty: NonNegative = option(
        0.0, Needs("algo=ddpg, td3 or d4pg", lambda c: c.algo.info.needs_noise)
    )
    """Keeps actions off their bounds (DDPG, TD3, D4PG)."""


class Noise(Section):
    kind: Literal["none", "gaussian", "ou"] = "none"
    """Noise on each agent's action (off-policy)."""
    sigma: NonNegative = option(0.1, _NOISE)
    """Standard deviation of each step's draw, for actions in [-1, 1]."""
    color: Annotated[NonNegative, Field(le=2)] = option(
        0.0, Needs("algo.use_sde=false", lambda c: not (c.algo.use_sde and c.noise.color))
    )
    """How long any algorithm's exploration keeps its direction: 0 is white, 1 pink and 2 red."""
    color_steps: Count | None = option(None, _COLOR)
    """Env steps after which exploration is white; null keeps it."""
    color_until_paid: bool = option(False, _COLOR)
    """Exploration is white once one step in 50 has earned a reward."""
    theta: Share = option(0.15, Needs("noise.kind=ou", lambda c: c.noise.kind == "ou"))
    """The share by which OU noise returns to 0 each step."""
    schedule: Schedule = option(Schedule(), _NOISE)


class Replay(Section):
    prioritized: bool | Literal["auto"] = False
    """Sample by TD error (DDPG, TD3, SAC, D4PG). auto: unless the class has its own train()."""
    alpha: Share = option(0.6, _PRIORITIES)
    """Exponent of the priorities."""
    beta: Share = option(0.4, _PRIORITIES)
    """First exponent of the importance weights."""
    beta_steps: Count = option(1_000_000, _PRIORITIES)
    """Env steps in which beta rises to 1."""
    agents_per_step: Count | None = None
    """Learn from this many agents, drawn anew each step."""


class Normalize(Section):
    obs: bool = option(False, Role.NETWORK)
    """Standardise observations by their running mean and variance."""
    reward: bool = False
    """Divide rewards by the running standard deviation of returns."""
    clip: Positive = option(
        10.0, Role.NETWORK, Needs("normalize.obs or .reward", lambda c: c.normalize.obs or c.normalize.reward)
    )
    """Bound on normalised values."""
    return_spread: Positive = option(1.0, Needs("normalize.reward=true", lambda c: c.normalize.reward))
    """Multiplies the normalised rewards, so that returns have this standard deviation."""


class Curiosity(Section):
    icm: NonNegative = 0.0
    """Weight of a reward for steps whose outcome surprises; try 0.02."""
    rnd: NonNegative = 0.0
    """Weight of a reward for observations that are new; try 0.001."""
    net_arch: Annotated[Arch, Field(min_length=1)] = option([128, 128], _CURIOSITY)
    """Widths of their networks."""
    learning_rate: Positive = option(3e-4, _CURIOSITY)
    """The rate of those."""


class Imitation(Section):
    demos: Text | None = option(
        None,
        Role.TEXT | Role.PATH | Role.SETUP,
        Needs(
            "imitation.cloning or .gail",
            lambda c: c.imitation.cloning or c.imitation.gail or not c.imitation.demos,
        ),
    )
    """A .demo file, or a folder of them."""
    cloning: NonNegative = option(
        1.0, Needs("imitation.demos", lambda c: c.imitation.demos or not c.imitation.cloning)
    )
    """Behavioural cloning's rate, as a multiple of the actor's; 0 is none."""
    cloning_steps: Count | None = option(None, _CLONING)
    """Env steps in which that rate falls to 0; null keeps it."""
    cloning_epochs: Count = option(3, _CLONING)
    """Passes after each rollout, or off-policy each 1,024 transitions."""
    cloning_samples: Count | None = option(4096, _CLONING)
    """Samples of such a pass at most; null is all."""
    batch_size: Count = option(256, _CLONING)
    """Samples of each of its updates."""
    gail: NonNegative = 0.0
    """Weight of a reward for steps that pass for the demonstrations' (GAIL)."""
    gail_demos: Text | None = option(None, Role.TEXT | Role.PATH | Role.SETUP, _GAIL)
    """GAIL's own demonstrations; null is demos."""
    gail_actions: bool = option(True, _GAIL)
    """GAIL judges the actions too."""
    net_arch: Annotated[Arch, Field(min_length=1)] = option([128, 128], _GAIL)
    """Widths of GAIL's discriminator."""
    learning_rate: Positive = option(3e-4, _GAIL)
    """The discriminator's rate."""


class SelfPlay(Section):
    enabled: bool = False
    """One team learns at a time, against snapshots of the others."""
    save_steps: Count = option(5000, _SELF_PLAY)
    """Env steps between two snapshots."""
    swap_steps: Count = option(500, _SELF_PLAY)
    """Env steps between two draws of the opponent."""
    team_change: Count | None = option(None, _SELF_PLAY)
    """Env steps of a team's turn at least; null is save_steps."""
    window: Annotated[Count, Field(le=1000)] = option(20, _SELF_PLAY)
    """Snapshots to keep."""
    latest_ratio: Share = option(0.3, _SELF_PLAY)
    """The share of opponents that are the latest policy."""
    initial_elo: Number = option(1200.0, _SELF_PLAY)
    """The rating of the untrained policy."""


class Checkpoint(Section):
    seconds: Positive | None = 60.0
    """Time between checkpoints; longer if writing would pass 4%."""
    steps: Count | None = None
    """Also write one every so many env steps."""
    keep: Count = 2
    """Checkpoints to keep."""


class Eval(Section):
    every: Count | None = None
    """Play without noise, on a scene of its own, every so many episodes."""
    episodes: Count = option(1, _EVALUATION)
    """Episodes of each such evaluation."""
    seed: Seed = option(3_000_017, _EVALUATION)
    """Seeds their scene. enjoy and compare have another."""
    choose_best: bool = option(False, _EVALUATION)
    """Let those evaluations choose the best policy."""


class Wandb(Section):
    mode: Literal["auto", "online", "offline", "disabled"] = "auto"
    """auto follows WANDB_MODE and `wandb offline`, else is online if there are credentials."""
    project: Text = option("sb3_control", Role.TEXT, pattern=r"^[^/\\#?%:]{1,128}$")
    """W&B project; unless given, WANDB_PROJECT wins."""
    entity: Text | None = option(None, Role.TEXT)
    """W&B team or user; null is WANDB_ENTITY."""
    name: Text | None = option(None, Role.TEXT)
    """Null is WANDB_NAME, or the run directory's name."""
    group: Text | None = option(None, Role.TEXT)
    """Null is WANDB_RUN_GROUP, or the sweep's name."""
    tags: list[Annotated[Text, Field(max_length=64)]] = option([])
    """W&B tags; unless given, WANDB_TAGS."""
    video: bool | Literal["auto"] = option(
        "auto",
        Needs("W&B", lambda c: c.wandb.video is not True or c.wandb.mode != "disabled"),
        Needs("an env that can be rendered", lambda c: c.wandb.video is not True or c.env.id),
    )
    """Film the best policy at the end, on a copy of the task; auto: if it is ours or Gymnasium's."""


class Config(Section):
    """This is the config of one training run."""

    seed: Seed = option(0, Role.LABEL)
    """Seeds the networks, the exploration and the scene."""
    episodes: Count | None = option(None, Role.BUDGET)
    """The most episodes of the run; null is 1000, unless max_env_steps is set."""
    max_env_steps: Count | None = option(None, Role.BUDGET)
    """Stop after the rollout that reaches this many env steps."""
    stop_on_solve: bool = option(True, Role.BUDGET)
    """Stop once the task is solved."""
    features: Literal["auto", "derived", "raw"] = option("auto", Role.NETWORK)
    """auto is derived for Reacher, else raw."""
    reward_scale: Positive = option(
        1.0, Needs("normalize.reward=false", lambda c: c.reward_scale == 1 or not c.normalize.reward)
    )
    """Multiplies the rewards that are learnt from, never the scores."""
    task_reward: NonNegative = 1.0
    """Weight of the task's own reward beside curiosity and GAIL."""
    device: str = option("auto", Role.COMPUTE, pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")
    """auto, cpu, cuda, cuda:N or mps."""
    threads: Annotated[Count, Field(le=1024)] | Literal["auto"] = option("auto", Role.COMPUTE)
    """Torch's threads; auto is 1 unless the networks are large."""
    console: Literal["auto", "plain", "quiet"] = option("auto", Role.LOGGING)
    """auto draws a progress bar on a terminal."""
    tensorboard: bool = option(False, Role.LOGGING)
    """Also write TensorBoard events into the run directory."""
    note: Annotated[str, Field(max_length=2000)] | None = option(None, Role.LOGGING | Role.TEXT)
    """Your own words, for reports and W&B."""
    recipe: Text | None = option(None, Role.LABEL)
    """A label: the tuned or general file in use, or defaults."""
    resume: Text | None = option(None, Role.LOGGING | Role.TEXT | Role.PATH)
    """A run directory to continue in place."""
    init_from: Text | None = option(None, Role.TEXT | Role.PATH)
    """A run directory whose weights and normaliser start this run."""
    init_checkpoint: Which = option("best", Needs("init_from", lambda c: c.init_from))
    """Which of its policies init_from takes: best, last or step-N."""
    trust: bool = option(False, Role.LOGGING)
    """Let resume and init_from run the code or player that their run names."""
    callbacks: list[Code] = option([], Role.SETUP | Role.CODE | Role.ARGUMENTS)
    """SB3 callbacks."""
    behaviors: dict[str, Tree] = option({}, Role.PLAYER)
    """A Unity behaviour's own settings, as +behaviors.NAME.algo.gamma=0.9."""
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
