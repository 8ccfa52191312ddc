"""Schema of a trainer file, with the defaults of ML-Agents 1.1."""

from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from ..config.fields import (
    Count,
    ImageEncoder,
    Natural,
    NonNegative,
    Number,
    Positive,
    Range,
    Section,
    Share,
    Text,
    Tree,
    Whole,
)

Schedule = Literal["constant", "linear"]


def _truncate_float(value: object) -> object:
    """Convert a float such as ``5e5`` to an int, and leave other values to the validator."""
    return int(value) if isinstance(value, float) and abs(value) < 1e18 else value


Steps = Annotated[Count, BeforeValidator(_truncate_float)]
LearningRate = Annotated[NonNegative, AfterValidator(lambda rate: max(rate, 1e-10))]
"""A learning rate. 0 freezes a behavior, and is stored as 1e-10."""
Period = Annotated[Natural, BeforeValidator(_truncate_float), AfterValidator(lambda steps: max(steps, 1))]
"""A number of steps, where 0 means as few as possible."""


class Memory(Section):
    sequence_length: Count = 64
    memory_size: Annotated[Count, Field(multiple_of=2)] = 128


class Network(Section):
    """The ``network_settings`` of a trainer or a reward signal."""

    normalize: bool = False
    hidden_units: Count = 128
    num_layers: Annotated[Natural, Field(le=100)] = 2
    vis_encode_type: ImageEncoder = "simple"
    memory: Memory | None = None
    goal_conditioning_type: Literal["hyper", "none"] = "hyper"
    deterministic: bool = False

    @property
    def net_arch(self) -> list[int]:
        return [self.hidden_units] * max(self.num_layers, 1)  # ML-Agents always builds one layer.


class Ppo(Section):
    """The ``hyperparameters`` of ppo and poca."""

    batch_size: Count = 1024
    buffer_size: Count = 10240
    learning_rate: LearningRate = 3e-4
    beta: NonNegative = 0.005
    epsilon: Positive = 0.2
    lambd: Share = 0.95
    num_epoch: Count = 3
    shared_critic: bool = False
    learning_rate_schedule: Schedule = "linear"
    beta_schedule: Schedule | None = None
    epsilon_schedule: Schedule | None = None
    """Like ``beta_schedule``, the same as ``learning_rate_schedule`` unless it is given."""


class Sac(Section):
    """The ``hyperparameters`` of sac."""

    batch_size: Count = 128
    buffer_size: Count = 50000
    learning_rate: LearningRate = 3e-4
    learning_rate_schedule: Schedule = "constant"
    buffer_init_steps: Natural = 0
    tau: Share = 0.005
    steps_per_update: Positive = 1
    save_replay_buffer: bool = False
    init_entcoef: Positive = 1
    reward_signal_steps_per_update: Number | None = None


class Extrinsic(Section):
    gamma: Share = 0.99
    strength: NonNegative = 1
    network_settings: Network = Network()


class Curiosity(Extrinsic):
    learning_rate: Positive = 3e-4
    encoding_size: Count | None = None


class Rnd(Curiosity):
    learning_rate: Positive = 1e-4


class Gail(Curiosity):
    demo_path: Text
    use_actions: bool = False
    use_vail: bool = False


class Signals(Section):
    """The ``reward_signals`` of a trainer."""

    extrinsic: Extrinsic | None = None
    curiosity: Curiosity | None = None
    rnd: Rnd | None = None
    gail: Gail | None = None


class Cloning(Section):
    demo_path: Text
    steps: Natural = 0
    strength: NonNegative = 1
    samples_per_update: Natural = 0
    num_epoch: Natural | None = None
    batch_size: Natural | None = None


class SelfPlay(Section):
    save_steps: Period = 20000
    team_change: Period | None = None
    swap_steps: Period = 2000
    window: Count = 10
    play_against_latest_model_ratio: Share = 0.5
    initial_elo: Number = 1200


class Trainer(Section):
    """Settings of one behavior. The hyperparameters are those of ppo and poca."""

    trainer_type: Literal["ppo", "poca", "sac"] = "ppo"
    hyperparameters: Ppo = Ppo()
    network_settings: Network = Network()
    reward_signals: Signals = Signals(extrinsic=Extrinsic())
    init_path: str | None = None
    checkpoint_interval: Steps = 500_000
    keep_checkpoints: Whole = 5
    """Number of exported models to keep. 0 or less keeps all."""
    even_checkpoints: bool = False
    max_steps: Period = 500_000
    time_horizon: Steps = 64
    summary_freq: Steps = 50_000
    threaded: bool = False
    self_play: SelfPlay | None = None
    behavioral_cloning: Cloning | None = None
    framework: str | None = None

    @property
    def steps_per_checkpoint(self) -> int:
        """Checkpoint interval. ``even_checkpoints`` spaces the kept ones evenly over ``max_steps``."""
        if self.even_checkpoints and self.keep_checkpoints > 0:
            return max(self.max_steps // self.keep_checkpoints, 1)
        return self.checkpoint_interval


class SacTrainer(Trainer):
    """Settings of one behavior that trains with sac."""

    hyperparameters: Sac = Sac()  # type: ignore[assignment]


class Constant(Section):
    seed: Whole = -1
    value: Number = 0


class Uniform(Section):
    seed: Whole = -1
    min_value: Number = 0
    max_value: Number = 1


class Gaussian(Section):
    seed: Whole = -1
    mean: Number = 1
    st_dev: NonNegative = 1


class MultiRange(Section):
    seed: Whole = -1
    intervals: list[Range] = Field([(0, 1)])


class Sampler(Section):
    """Distribution of an environment parameter. ``sampler_type`` selects the schema of its parameters."""

    sampler_type: Literal["constant", "uniform", "gaussian", "multirangeuniform"]
    sampler_parameters: Tree


class Criteria(Section):
    """The ``completion_criteria`` of a lesson."""

    behavior: Text
    measure: Literal["reward", "progress"] = "reward"
    min_lesson_length: Natural = 0
    signal_smoothing: bool = True
    threshold: Number = 0
    require_reset: bool = False


class Lesson(Section):
    name: str = ""
    value: object
    completion_criteria: Criteria | None = None


class Curriculum(Section):
    curriculum: Annotated[list[object], Field(min_length=1)]


class EnvSettings(Section):
    env_path: Text | None = None
    env_args: list[str] | None = None
    base_port: Count = 5005
    num_envs: Count = 1
    num_areas: Count = 1
    timeout_wait: Positive = 60
    seed: Annotated[Whole, Field(ge=-1)] = -1
    max_lifetime_restarts: Annotated[Whole, Field(ge=-1)] = 10
    restarts_rate_limit_n: Whole = 1
    restarts_rate_limit_period_s: Whole = 60


class EngineSettings(Section):
    width: Whole = 84
    height: Whole = 84
    quality_level: Whole = 5
    time_scale: Positive = 20
    target_frame_rate: Whole = -1
    capture_frame_rate: Whole = 60
    no_graphics: bool = False
    no_graphics_monitor: bool = False


class CheckpointSettings(Section):
    run_id: Text = "ppo"
    initialize_from: Text | None = None
    load_model: bool = False
    resume: bool = False
    force: bool = False
    train_model: bool = False
    inference: bool = False
    results_dir: Text = "results"


class TorchSettings(Section):
    device: Text | None = None


class Options(Section):
    """Top level of a trainer file.

    Trainers and environment parameters stay plain dicts here. They are validated one by one, so that an
    error can name its full key.
    """

    default_settings: Tree | None = None
    behaviors: dict[str, Tree | None] = Field({})
    environment_parameters: Tree | None = None
    env_settings: EnvSettings = EnvSettings()
    engine_settings: EngineSettings = EngineSettings()
    checkpoint_settings: CheckpointSettings = CheckpointSettings()
    torch_settings: TorchSettings = TorchSettings()
    debug: bool = False
