"""Every training option, with its type, limits, default and one line of help."""

from collections.abc import Collection
from typing import Annotated, Literal, NamedTuple

from pydantic import ConfigDict, Field

from .env import Env
from .fields import (
    FLOAT32,
    Activation,
    Arch,
    CheckpointName,
    Code,
    Count,
    ImageEncoder,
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
    Whole,
    flatten,
    get_keys,
    is_under,
    option,
)

DEFAULT_EPISODES = 1000
STANDARD_POLICIES = ("MlpPolicy", "CnnPolicy", "MultiInputPolicy")
CLASS_BASES = {
    "algo.policy": "stable_baselines3.common.policies.BasePolicy",
    "algo.replay_buffer_class": "stable_baselines3.common.buffers.ReplayBuffer",
    "algo.policy_kwargs.features_extractor_class": (
        "stable_baselines3.common.torch_layers.BaseFeaturesExtractor"
    ),
    "algo.policy_kwargs.optimizer_class": "torch.optim.Optimizer",
    "algo.policy_kwargs.activation_fn": "torch.nn.Module",
}
"""SB3's arguments that take a class by its dotted name, and the base class that it must have."""
TRAINER_FILE = "trainer file"
"""The ``recipe`` of a run that ``sb3_control.learn`` started."""


class AlgoInfo(NamedTuple):
    """Facts about one of the built-in algorithms."""

    name: str
    """Name of its file in ``conf/algo``."""
    marker: str
    """Constructor argument by which a user's subclass is recognized. The first row that matches wins."""
    needs_noise: bool = False
    """Whether its policy is deterministic, and so explores only through ``noise``."""
    q_network: str = ""
    """For Q-learning, the name of the policy's network that scores each discrete action."""


ALGORITHMS = (
    AlgoInfo("d4pg", "policy_kwargs.n_atoms", needs_noise=True),
    AlgoInfo("tqc", "top_quantiles_to_drop_per_net"),
    AlgoInfo("qrdqn", "policy_kwargs.n_quantiles", q_network="quantile_net"),
    AlgoInfo("dqn", "exploration_final_eps", q_network="q_net"),
    AlgoInfo("crossq", "policy_kwargs.batch_norm"),
    AlgoInfo("sac", "target_entropy"),
    AlgoInfo("td3", "policy_delay", needs_noise=True),
    AlgoInfo("ddpg", "buffer_size", needs_noise=True),
    AlgoInfo("ppo", "n_epochs"),
    AlgoInfo("poca", "n_epochs"),
    AlgoInfo("trpo", "cg_max_steps"),
    AlgoInfo("a2c", "use_rms_prop"),
)
_UNKNOWN = AlgoInfo("", "")


def get_algo_info(target: str, keys: Collection[str]) -> AlgoInfo:
    """Find an algorithm by its class name. A user's class is recognized by the keys of its arguments."""
    name = target.rpartition(".")[2].lower()
    by_name = [info for info in ALGORITHMS if info.name == name]
    by_marker = [info for info in ALGORITHMS if info.marker in keys]
    return [*by_name, *by_marker, _UNKNOWN][0]


# Settings that options need in order to have an effect.
_NOISE = Needs("noise.kind=gaussian or ou", lambda c: c.noise.kind != "none")
_PRIORITIES = Needs("replay.prioritized=true", lambda c: c.replay.prioritized)
_NORM = Needs("a net.norm", lambda c: c.net.norm != "none")
_MEMORY = Needs("net.memory", lambda c: c.net.memory)
_OWN_EXTRACTOR = Needs("net.extractor=null", lambda c: not (c.net.extractor and c.net.image_encoder))
_SELF_PLAY = Needs("selfplay.enabled=true", lambda c: c.selfplay.enabled)
_ON_POLICY = Needs("an on-policy algorithm", lambda c: not c.algo.off_policy)
_OFF_POLICY = Needs("an off-policy algorithm", lambda c: c.algo.off_policy)
_COLOR = Needs("noise.color", lambda c: c.noise.color)
_GSDE = Needs("algo.use_sde=true", lambda c: c.algo.use_sde)
_EVALUATION = Needs("eval.every", lambda c: c.eval.every)
_CURIOSITY = Needs("curiosity.icm or curiosity.rnd", lambda c: c.curiosity.icm or c.curiosity.rnd)
_CLONING = Needs("imitation.demos and cloning", lambda c: c.imitation.demos and c.imitation.cloning)
_GAIL = Needs("imitation.gail", lambda c: c.imitation.gail)
_IMITATION = Needs(
    "imitation.cloning or .gail", lambda c: c.imitation.cloning or c.imitation.gail or not c.imitation.demos
)
_SEVERAL_UPDATES = Needs(
    "algo=ppo, or an off-policy algorithm",
    lambda c: c.algo.off_policy or c.algo.n_epochs or c.optim.update_factor == 1,
)


class Widths(Section):
    """Separate hidden layer widths for actor and critic, as in SB3."""

    pi: Arch
    qf: Arch | None = None
    vf: Arch | None = None


class PolicyArguments(Section):
    model_config = ConfigDict(extra="allow")

    net_arch: Arch | Widths | None = None
    """Widths of the hidden layers; null is the algorithm's default."""
    n_critics: Annotated[Count, Field(le=1000)] | None = None
    """Number of Q-networks (off-policy)."""
    log_std_init: Number | None = option(
        None, Needs("algo.use_sde=true", lambda c: c.algo.use_sde or not c.algo.off_policy)
    )
    """Initial log std of the actions (PPO, A2C, gSDE)."""


class Algo(Section):
    """Arguments of the algorithm's constructor. Those not listed here are checked against its signature."""

    model_config = ConfigDict(extra="allow")

    target: Text = Field(alias="_target_", description="The algorithm's class.")
    policy: Text = "MlpPolicy"
    """SB3's MlpPolicy, CnnPolicy or MultiInputPolicy, or a policy class as MODULE.CLASS."""
    learning_rate: Positive | None = None
    """Learning rate of the actor, and by default of the critic."""
    gamma: Share | None = None
    """Discount factor."""
    batch_size: Count | None = None
    """Transitions per gradient step."""
    n_steps: Count | None = option(None, Role.DERIVED)
    """Off-policy: steps of the n-step return. On-policy: steps per agent in a rollout."""
    buffer_size: Count | None = None
    """Capacity of the replay buffer in transitions, over all agents."""
    learning_starts: Natural | None = option(None, Role.DERIVED)
    """Env steps of random actions before the first update."""
    train_freq: Count | tuple[Count, Literal["step", "episode"]] | None = option(None, Role.DERIVED)
    """Steps of the vector env between rounds of updates; [1,episode] needs a single agent."""
    gradient_steps: Annotated[Whole, Field(ge=-1, lt=2**31)] | None = option(None, Role.DERIVED)
    """Gradient steps per round of updates; -1 is one per transition."""
    tau: Annotated[Share, Field(gt=0)] | None = None
    """Soft update coefficient of the target networks."""
    target_update_interval: Count | None = None
    """Actor updates between updates of the target networks; for DQN, env steps."""
    policy_delay: Count | None = None
    """Critic updates per actor update (TD3, and SAC with continuous actions)."""
    target_policy_noise: NonNegative | None = None
    """Std of the target policy's smoothing noise (TD3)."""
    target_noise_clip: Annotated[NonNegative, FLOAT32] | None = None
    """Bound on the target policy's smoothing noise (TD3)."""
    ent_coef: NonNegative | Annotated[str, Field(pattern=r"^auto(_\d*\.?\d+(e-?\d+)?)?$")] | None = None
    """Entropy coefficient; for SAC also auto, or auto_0.1 to start from 0.1."""
    target_entropy: Number | Literal["auto"] | None = option(
        None, Role.DERIVED, Needs("algo.ent_coef=auto", lambda c: isinstance(c.algo.ent_coef, str))
    )
    """Target entropy when algo.ent_coef is auto (SAC); auto is -1 per action, and null -0.5."""
    n_epochs: Size | None = None
    """Epochs of training on each rollout (PPO)."""
    clip_range: Annotated[Positive, FLOAT32] | None = None
    """Clipping range of the policy's probability ratio (PPO)."""
    clip_range_vf: Annotated[Positive, FLOAT32] | None = option(None, Role.NULLABLE)
    """Clipping range of the value function (PPO)."""
    target_kl: Positive | None = option(None, Role.NULLABLE)
    """KL divergence at which an update stops early (PPO)."""
    gae_lambda: Share | None = option(None, Role.DERIVED)
    """GAE lambda (on-policy); null depends on the actions and sensors."""
    normalize_advantage: bool | None = option(None, Role.DERIVED)
    """Normalize advantages (on-policy); null is true unless net.memory is set."""
    vf_coef: NonNegative | None = None
    """Coefficient of the value loss (PPO, A2C)."""
    max_grad_norm: Positive | None = None
    """Maximum gradient norm (PPO, A2C)."""
    use_rms_prop: bool | None = None
    """Use RMSprop instead of Adam (A2C)."""
    rms_prop_eps: Positive | None = option(
        None, Needs("algo.use_rms_prop=true", lambda c: c.algo.use_rms_prop)
    )
    """RMSprop's epsilon (A2C)."""
    use_sde: bool | None = option(None, Role.NETWORK)
    """Explore with gSDE (SAC, PPO, A2C)."""
    sde_sample_freq: Whole | None = option(None, _GSDE)
    """Steps between samples of gSDE's noise; -1 is once per rollout."""
    use_sde_at_warmup: bool | None = option(None, _GSDE)
    """Use gSDE instead of random actions before learning starts (SAC)."""
    replay_buffer_class: Text | None = option(None, Role.NULLABLE, _OFF_POLICY)
    """Replay buffer as MODULE.CLASS, in place of ours; algo.replay_buffer_kwargs has its arguments."""
    policy_kwargs: Annotated[PolicyArguments, Role.NETWORK] = PolicyArguments()

    @property
    def name(self) -> str:
        return self.target.rpartition(".")[2].lower()

    @property
    def info(self) -> AlgoInfo:
        return get_algo_info(self.target, flatten(self.model_dump(exclude_unset=True)))

    @property
    def has_own_policy(self) -> bool:
        """Whether the policy class is used as it is, without the ``net`` options."""
        return self.policy not in STANDARD_POLICIES

    @property
    def off_policy(self) -> bool:
        return self.buffer_size is not None


class Net(Section):
    extractor: Code | None = option(None, Role.CODE | Role.ARGUMENTS)
    """SB3 features extractor that precedes the hidden layers."""
    observations: Literal["flat", "extractor", "model"] | None = option(None, Role.DERIVED)
    """Who gets the env's own Dict or image space: nobody (flat), the extractor, or the whole model."""
    image_encoder: ImageEncoder | None = option(None, _OWN_EXTRACTOR)
    """CNN for images, by ML-Agents' vis_encode_type name; null chooses one by the image's size."""
    attention: Annotated[Natural, Field(le=4096, multiple_of=4)] = 64
    """Width of the attention over a Unity agent's buffer sensors; 0 reads them as plain vectors."""
    memory: Annotated[Count, Field(le=4096, multiple_of=2)] | None = None
    """Size of the LSTM state, as Unity's memory_size; the LSTM has half as many units (PPO, A2C, POCA)."""
    sequence_length: Size = option(64, _MEMORY)
    """Maximum length of the sequences that the LSTM is trained on."""
    critic_arch: Arch | None = None
    """Widths of the critic's hidden layers; null is the actor's."""
    activation: Activation | None = None
    """Activation function; null is SB3's default: relu off-policy, tanh on-policy."""
    norm: Literal["none", "batch", "layer"] = "none"
    """Normalization of the hidden layers."""
    norm_in: Literal["both", "actor", "critic"] = option("both", _NORM)
    """Networks to which net.norm applies."""
    norm_layers: list[Count] | None = option(None, _NORM)
    """Hidden layers to which net.norm applies, counted from 1; null is all."""
    norm_position: Literal["before", "after"] = option("before", _NORM)
    """Position of net.norm relative to the activation."""
    target_statistics: Literal["running", "batch"] = option(
        "running", Needs("net.norm=batch", lambda c: c.net.norm == "batch")
    )
    """Batch norm statistics in target networks: running as in SB3, or batch as in most published code."""
    scale_actions: bool = option(
        True, Needs("an on-policy algorithm", lambda c: c.net.scale_actions or not c.algo.off_policy)
    )
    """Rescale an on-policy actor's actions from [-1, 1] to the bounds of the action space."""
    action_layer: Count = 1
    """Layer of the critic that takes the action as input (off-policy)."""
    init: Literal["sb3", "fan_in", "kaiming"] = "sb3"
    """Weight initialization. fan_in: uniform in 1/sqrt(fan-in), small last layer; kaiming: as ML-Agents."""
    last_layer_bound: Annotated[Positive, FLOAT32] = option(
        3e-3, Needs("net.init=fan_in", lambda c: c.net.init == "fan_in")
    )
    """Bound on the last layer's initial weights with net.init=fan_in."""


class Schedule(Section):
    """Multiplier that goes from 1 to ``final`` and then stays there."""

    kind: Literal["constant", "linear", "exponential"] = "constant"
    """Shape of the schedule of {section}."""
    final: NonNegative = 0.1
    """Final value of {section}, as a fraction of the initial one."""
    steps: Count = 1_000_000
    """Length of the schedule of {section}, in env steps."""

    def factor(self, env_steps: int) -> float:
        progress = 0.0 if self.kind == "constant" else min(env_steps / self.steps, 1.0)
        return float(self.final**progress) if self.kind == "exponential" else 1 + (self.final - 1) * progress


class Plateau(Section):
    score: Number | None = None
    """To save time, skip most updates while recent agent episodes score at least this much."""
    share: Annotated[Share, Field(gt=0)] = option(
        0.1, Needs("optim.plateau.score", lambda c: c.optim.plateau.score is not None)
    )
    """Fraction of updates (on-policy: of rollouts) kept while optim.plateau.score is reached."""


class Optim(Section):
    critic_learning_rate: Positive | None = None
    """Learning rate of the critic; null is algo.learning_rate."""
    actor_weight_decay: NonNegative = option(
        0.0, Needs("another algo", lambda c: c.algo.name != "trpo" or not c.optim.actor_weight_decay)
    )
    """L2 penalty on the actor's weights."""
    critic_weight_decay: NonNegative = 0.0
    """L2 penalty on the critic's weights."""
    max_grad_norm: Positive | None = None
    """Maximum gradient norm of each network (off-policy)."""
    target_kl: Positive | None = option(
        None, Needs("algo=ppo", lambda c: c.algo.clip_range or not c.optim.target_kl)
    )
    """Lower the actor's learning rate while updates exceed this KL divergence (PPO)."""
    schedule: Schedule = Schedule()
    """the learning rates."""
    plateau: Plateau = Plateau()
    gamma_schedule: Schedule = Schedule()
    """1 - gamma."""
    lambda_schedule: Schedule = option(Schedule(), _ON_POLICY)
    """1 - gae_lambda."""
    entropy_schedule: Schedule = option(
        Schedule(), Needs("algo.ent_coef, on-policy", lambda c: not c.algo.off_policy and c.algo.ent_coef)
    )
    """the entropy coefficient."""
    clip_schedule: Schedule = option(Schedule(), Needs("algo=ppo", lambda c: c.algo.clip_range))
    """PPO's clip range."""
    rollout_size: Count | None = option(None, _ON_POLICY)
    """Transitions per rollout, if algo.n_steps is null; null is 1,024."""
    time_horizon: Count | None = option(None, _ON_POLICY)
    """Maximum number of steps that an advantage looks ahead (on-policy)."""
    critic_lambda: Share | None = option(None, _ON_POLICY)
    """GAE lambda of the critic's targets; it moves toward algo.gae_lambda as rewards get sparser."""
    normalize_rollout: bool = option(False, _ON_POLICY)
    """Normalize advantages over the whole rollout (on-policy)."""
    count_padding: bool = option(False, _MEMORY)
    """Count an agent episode's last sequence as net.sequence_length steps in rollouts and batches."""
    steps_per_update: Positive | None = option(None, _OFF_POLICY)
    """Transitions per gradient step, in place of algo.gradient_steps (off-policy)."""
    update_schedule: Schedule = option(Schedule(), _OFF_POLICY)
    """the number of gradient steps."""
    update_factor: Count = option(1, _SEVERAL_UPDATES)
    """Multiplier of the gradient steps, or of PPO's epochs. Raise it for a slow env."""
    saturation_penalty: NonNegative = option(
        0.0, Needs("algo=ddpg, td3 or d4pg", lambda c: c.algo.info.needs_noise)
    )
    """Weight of a penalty that keeps actions away from their bounds (DDPG, TD3, D4PG)."""


class Noise(Section):
    kind: Literal["none", "gaussian", "ou"] = "none"
    """Type of action noise, sampled for each agent (off-policy)."""
    sigma: NonNegative = option(0.1, _NOISE)
    """Std of the action noise that is sampled at each step, for actions in [-1, 1]."""
    color: Annotated[NonNegative, Field(le=2)] = option(
        0.0, Needs("algo.use_sde=false", lambda c: not (c.algo.use_sde and c.noise.color))
    )
    """Temporal correlation of the exploration noise, except DQN's: 0 is white, 1 pink and 2 red."""
    color_steps: Count | None = option(None, _COLOR)
    """Env steps after which exploration noise turns white; null is never."""
    color_until_paid: bool = option(False, _COLOR)
    """End the correlation of noise.color early, once 2% of all steps have earned a positive reward."""
    theta: Share = option(0.15, Needs("noise.kind=ou", lambda c: c.noise.kind == "ou"))
    """Fraction by which OU noise reverts to 0 at each step."""
    schedule: Schedule = option(Schedule(), _NOISE)
    """the action noise's std."""
    epsilon_steps: Count | None = option(None, Needs("algo=dqn or qrdqn", lambda c: c.algo.info.q_network))
    """Env steps over which DQN's epsilon falls; null is algo.exploration_fraction of max_env_steps."""


class Replay(Section):
    her: bool = False
    """Use SB3's hindsight experience replay (goal envs); algo.replay_buffer_kwargs has its arguments."""
    prioritized: bool | Literal["auto"] = False
    """Prioritize replay by TD error (DDPG, TD3, SAC, D4PG); auto: unless the class has its own train()."""
    alpha: Share = option(0.6, _PRIORITIES)
    """Exponent of the replay priorities."""
    beta: Share = option(0.4, _PRIORITIES)
    """Initial exponent of prioritized replay's importance weights."""
    beta_steps: Count = option(1_000_000, _PRIORITIES)
    """Env steps over which replay.beta rises to 1."""
    recency: Annotated[NonNegative, Field(le=8)] = option(
        0.0, Needs("our buffer without priorities", lambda c: not (c.replay.prioritized or c.has_own_buffer))
    )
    """Prefer new transitions, by sampling with the weight env_step ** recency; 0 is uniform."""
    optimistic: bool = option(False, Needs("our replay buffer", lambda c: not c.has_own_buffer))
    """Until an episode terminates: one-step returns, constant gamma, and less weight on the worst critic."""
    agents_per_step: Count | None = None
    """Number of agents to learn from, sampled again at each step."""


class Normalize(Section):
    obs: bool | None = option(False, Role.NETWORK | Role.DERIVED)
    """Normalize observations by their running mean and variance; null: only if net.observations is flat."""
    reward: bool = False
    """Divide rewards by the running std of returns."""
    clip: Positive = option(
        10.0, Role.NETWORK, Needs("normalize.obs or .reward", lambda c: c.normalize.obs or c.normalize.reward)
    )
    """Bound on normalized observations and rewards."""
    return_spread: Positive = option(1.0, Needs("normalize.reward=true", lambda c: c.normalize.reward))
    """Std of returns after normalization; it multiplies the normalized rewards."""


class Curiosity(Section):
    icm: NonNegative = 0.0
    """Weight of the ICM intrinsic reward for surprising transitions; try 0.02."""
    rnd: NonNegative = 0.0
    """Weight of the RND intrinsic reward for novel observations; try 0.001."""
    net_arch: Annotated[Arch, Field(min_length=1)] = option([128, 128], _CURIOSITY)
    """Widths of the hidden layers of the ICM and RND networks."""
    learning_rate: Positive = option(3e-4, _CURIOSITY)
    """Learning rate of the ICM and RND networks."""


class Imitation(Section):
    demos: Text | None = option(None, Role.TEXT | Role.PATH | Role.SETUP, _IMITATION)
    """Demonstrations: a .demo file, or a directory of them."""
    cloning: NonNegative = option(
        1.0, Needs("imitation.demos", lambda c: c.imitation.demos or not c.imitation.cloning)
    )
    """Learning rate of behavioral cloning, as a multiple of the actor's; 0 disables it."""
    cloning_steps: Count | None = option(None, _CLONING)
    """Env steps over which behavioral cloning's learning rate decays to 0; null keeps it constant."""
    cloning_epochs: Count = option(3, _CLONING)
    """Epochs of behavioral cloning after each rollout, or off-policy every 1,024 transitions."""
    cloning_samples: Count | None = option(4096, _CLONING)
    """Maximum samples per epoch of behavioral cloning; null is all."""
    batch_size: Count = option(256, _CLONING)
    """Batch size of behavioral cloning."""
    gail: NonNegative = 0.0
    """Weight of the GAIL reward for transitions that resemble the demonstrations."""
    gail_demos: Text | None = option(None, Role.TEXT | Role.PATH | Role.SETUP, _GAIL)
    """Separate demonstrations for GAIL; null is imitation.demos."""
    gail_actions: bool = option(True, _GAIL)
    """Give GAIL's discriminator the actions too."""
    net_arch: Annotated[Arch, Field(min_length=1)] = option([128, 128], _GAIL)
    """Widths of the hidden layers of GAIL's discriminator."""
    learning_rate: Positive = option(3e-4, _GAIL)
    """Learning rate of GAIL's discriminator."""


class SelfPlay(Section):
    enabled: bool = False
    """Train one team at a time, against snapshots of the others."""
    save_steps: Count = option(5000, _SELF_PLAY)
    """Env steps between snapshots of the policy."""
    swap_steps: Count = option(500, _SELF_PLAY)
    """Env steps between swaps of the opponent."""
    team_change: Count | None = option(None, _SELF_PLAY)
    """Minimum env steps before the learning team changes; null is selfplay.save_steps."""
    window: Annotated[Count, Field(le=1000)] = option(20, _SELF_PLAY)
    """Number of policy snapshots to keep as opponents."""
    latest_ratio: Share = option(0.3, _SELF_PLAY)
    """Probability that the opponent is the latest policy."""
    initial_elo: Number = option(1200.0, _SELF_PLAY)
    """Elo rating of the untrained policy."""


class Checkpoint(Section):
    seconds: Positive | None = 60.0
    """Seconds between checkpoints; longer if writing them would take over 4% of the time."""
    steps: Count | None = None
    """Env steps between additional checkpoints."""
    keep: Count = 2
    """Number of checkpoints to keep."""


class Eval(Section):
    every: Count | None = None
    """Training episodes between deterministic evaluations, which use a separate env."""
    episodes: Count = option(1, _EVALUATION)
    """Episodes per evaluation during training."""
    seed: Seed = option(3_000_017, _EVALUATION)
    """Seed of the env for evaluation during training; enjoy and compare use another."""
    choose_best: bool = option(False, _EVALUATION)
    """Select the best policy by the evaluations during training."""


class Wandb(Section):
    mode: Literal["auto", "online", "offline", "disabled"] = "auto"
    """W&B mode; auto follows WANDB_MODE and `wandb offline`, else is online if there are credentials."""
    project: Text = option("sb3_control", Role.TEXT, pattern=r"^[^/\\#?%:]{1,128}$")
    """W&B project; if not given, WANDB_PROJECT takes precedence."""
    entity: Text | None = option(None, Role.TEXT)
    """W&B team or user; null is WANDB_ENTITY."""
    name: Text | None = option(None, Role.TEXT)
    """W&B run name; null is WANDB_NAME, or the run directory's name."""
    group: Text | None = option(None, Role.TEXT)
    """W&B group; null is WANDB_RUN_GROUP, or the sweep's name."""
    tags: list[Annotated[Text, Field(max_length=64)]] = option([])
    """W&B tags; if not given, WANDB_TAGS."""
    video: bool | Literal["auto"] = option(
        "auto",
        Needs("W&B", lambda c: c.wandb.video is not True or c.wandb.mode != "disabled"),
        Needs("an env that can be rendered", lambda c: c.wandb.video is not True or c.env.id),
    )
    """Record a video of the best policy at the end, in a separate env; auto: if ours or Gymnasium's."""


class Config(Section):
    """Validated, immutable config of one training run.

    Every option in ``docs/options.md`` is a typed attribute. Create one with ``configure``, and pass it as
    the first argument of ``fit`` or ``configure``, where later overrides change it.

    Example:
        >>> from sb3_control import configure
        >>> config = configure("algo=ppo", "env=pendulum", "algo.gamma=0.9")
        >>> config.algo.gamma, config.env.id
        (0.9, 'Pendulum-v1')
        >>> configure(config, "seed=3").seed
        3
    """

    seed: Seed = option(0, Role.LABEL)
    """Seed of the networks, the exploration and the env."""
    episodes: Count | None = option(None, Role.BUDGET)
    """Maximum number of episodes; null is 1000, unless max_env_steps is set."""
    max_env_steps: Count | None = option(None, Role.BUDGET)
    """Stop after the rollout that reaches this many env steps."""
    stop_on_solve: bool = option(True, Role.BUDGET)
    """Stop once the env is solved."""
    features: Literal["auto", "derived", "raw"] = option("auto", Role.NETWORK)
    """Observation features for the policy; auto is derived for Reacher, else raw."""
    reward_scale: Positive = option(
        1.0, Needs("normalize.reward=false", lambda c: c.reward_scale == 1 or not c.normalize.reward)
    )
    """Multiplier of the rewards used for learning; scores are not scaled."""
    task_reward: NonNegative = 1.0
    """Weight of the env's extrinsic reward, next to the curiosity and GAIL rewards."""
    device: str = option("auto", Role.COMPUTE, pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")
    """Torch device: auto, cpu, cuda, cuda:N or mps."""
    threads: Annotated[Count, Field(le=1024)] | Literal["auto"] = option("auto", Role.COMPUTE)
    """Number of torch threads; auto is 1 unless the networks are large."""
    console: Literal["auto", "plain", "quiet"] = option("auto", Role.LOGGING)
    """Style of console output; auto draws a progress bar on a terminal."""
    tensorboard: bool = option(False, Role.LOGGING)
    """Also write TensorBoard events into the run directory."""
    note: Annotated[str, Field(max_length=2000)] | None = option(None, Role.LOGGING | Role.TEXT)
    """Free text, shown in reports and W&B."""
    recipe: Text | None = option(None, Role.LABEL)
    """Label of the tuned or general file in use, or defaults."""
    resume: Text | None = option(None, Role.LOGGING | Role.TEXT | Role.PATH)
    """Run directory to resume in place."""
    init_from: Text | None = option(None, Role.TEXT | Role.PATH)
    """Run, SB3 zip or mlagents-learn checkpoint whose weights and normalizer initialize this run."""
    init_checkpoint: CheckpointName = option("best", Needs("init_from", lambda c: c.init_from))
    """Checkpoint that init_from loads: best, last or step-N."""
    trust: bool = option(False, Role.LOGGING)
    """Allow resume and init_from to execute the code or player that the saved run names."""
    callbacks: list[Code] = option([], Role.SETUP | Role.CODE | Role.ARGUMENTS)
    """SB3 callbacks."""
    behaviors: dict[str, Tree] = option({}, Role.PLAYER)
    """Settings for a single Unity behavior, as +behaviors.NAME.algo.gamma=0.9."""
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
        """Episode budget of the run, or None if only env steps limit it."""
        return self.episodes or (None if self.max_env_steps else DEFAULT_EPISODES)

    @property
    def is_from_trainer_file(self) -> bool:
        return self.recipe == TRAINER_FILE

    @property
    def has_own_buffer(self) -> bool:
        """Whether another replay buffer takes the place of ours."""
        return bool(self.replay.her or self.algo.replay_buffer_class)

    @property
    def widths(self) -> tuple[list[int], list[int]]:
        """Widths of the actor's and the critic's hidden layers. They are a guess without a ``net_arch``."""
        arch = self.algo.policy_kwargs.net_arch
        if isinstance(arch, Widths):
            actor, critic = arch.pi, arch.qf if self.algo.off_policy else arch.vf
        else:
            actor, critic = [64, 64] if arch is None else arch, None
        return actor, next(widths for widths in (self.net.critic_arch, critic, actor) if widths is not None)


def option_keys(roles: Role) -> tuple[str, ...]:
    """Return the dotted keys of the training options and sections that have any of these roles."""
    return get_keys(Config, roles)


def has_role(key: str, roles: Role) -> bool:
    """Return whether a training option, or a section that holds it, has any of these roles."""
    return is_under(key, option_keys(roles))


def get_env_keys(in_a_player: bool) -> tuple[str, ...]:
    """Return the options that carry over from a run as long as the same env is chosen."""
    every = option_keys(Role.ENV | Role.SOLVE_RULE)
    return every if in_a_player else tuple(key for key in every if not has_role(key, Role.PLAYER))


def to_dict(config: Config) -> Tree:
    """Return ``config`` as plain data, as stored in a run's ``config.yaml``."""
    values = config.model_dump(mode="json")
    values["algo"] = config.algo.model_dump(mode="json", by_alias=True, exclude_unset=True)
    return values
