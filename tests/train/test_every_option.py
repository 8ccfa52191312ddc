"""Every option is honored or refused, on every backend and however a run starts."""

import functools
import re

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict

from sb3_control import configure, evaluate, fit, load_policy
from sb3_control.config.fields import Role, fields, flatten
from sb3_control.config.schema import Config, has_role, to_dict
from sb3_control.errors import UserError
from tests.helpers import QUIET, command, in_player, same_weights, tiny
from tests.players import make_player

ON, OFF = "a2c ppo", "ddpg td3 sac"
LEARNING = [  # the override, the algorithms that honor it, and the settings that enable it
    ("seed=1", f"{ON} {OFF}", ""),
    ("features=raw", "ppo sac", ""),
    ("reward_scale=3", f"{ON} {OFF}", "normalize.reward=false"),
    ("algo.learning_rate=0.01", f"{ON} {OFF}", ""),
    ("algo.gamma=0.5", f"{ON} {OFF}", ""),
    ("algo.batch_size=6", f"ppo {OFF}", ""),
    ("algo.n_steps=5", f"{ON} {OFF}", ""),
    ("algo.buffer_size=30", OFF, ""),
    ("algo.learning_starts=12", OFF, ""),
    ("algo.train_freq=2", OFF, ""),
    ("algo.gradient_steps=2", OFF, ""),
    ("algo.tau=0.9", OFF, ""),
    ("algo.target_update_interval=4", OFF, ""),
    ("algo.policy_delay=3", "sac td3", ""),
    ("algo.target_policy_noise=0.4", "td3", ""),
    ("algo.target_noise_clip=0.01", "td3", ""),
    ("algo.ent_coef=0.3", f"{ON} sac", ""),
    ("algo.target_entropy=9", "sac", ""),
    ("algo.n_epochs=3", "ppo", ""),
    ("algo.clip_range=0.001", "ppo", ""),
    ("algo.clip_range_vf=0.001", "ppo", ""),
    ("algo.target_kl=1e-9", "ppo", ""),
    ("algo.gae_lambda=0.1", ON, ""),
    ("algo.normalize_advantage=false", "ppo", ""),
    ("algo.vf_coef=0.01", ON, ""),
    ("algo.max_grad_norm=0.001", ON, ""),
    ("algo.use_rms_prop=true", "a2c", "algo.use_rms_prop=false"),
    ("algo.rms_prop_eps=0.1", "a2c", "algo.use_rms_prop=true"),
    ("algo.use_sde=true", f"{ON} sac", ""),
    ("algo.sde_sample_freq=2", ON, "algo.use_sde=true"),
    ("algo.use_sde_at_warmup=true", "sac", "algo.use_sde=true"),
    ("algo.policy_kwargs.net_arch=[5]", f"{ON} {OFF}", ""),
    ("algo.policy_kwargs.n_critics=3", OFF, ""),
    ("algo.policy_kwargs.log_std_init=-2.5", ON, ""),
    ("net.extractor=tests.plugins.Encoder", f"{ON} {OFF}", ""),
    ("net.critic_arch=[7,7]", f"{ON} {OFF}", ""),
    ("net.activation=gelu", f"{ON} {OFF}", ""),
    ("net.norm=batch", OFF, ""),
    ("net.norm_in=critic", f"{ON} {OFF}", "net.norm=layer"),
    ("net.norm_layers=[2]", f"{ON} {OFF}", "net.norm=layer"),
    ("net.norm_position=after", f"{ON} {OFF}", "net.norm=layer"),
    ("net.target_statistics=batch", OFF, "net.norm=batch"),
    ("net.action_layer=3", OFF, ""),
    ("net.init=fan_in", f"{ON} {OFF}", "net.init=sb3"),
    ("net.init=kaiming", f"{ON} {OFF}", "net.init=sb3"),
    ("net.last_layer_bound=0.5", f"{ON} {OFF}", "net.init=fan_in"),
    ("optim.critic_learning_rate=0.02", f"{ON} {OFF}", ""),
    ("optim.actor_weight_decay=0.5", f"{ON} {OFF}", ""),
    ("optim.critic_weight_decay=0.5", f"{ON} {OFF}", ""),
    ("optim.max_grad_norm=0.001", OFF, ""),
    ("optim.schedule.kind=linear", f"{ON} {OFF}", "optim.schedule.kind=constant"),
    ("optim.schedule.final=0.7", f"{ON} {OFF}", "optim.schedule.kind=linear"),
    ("optim.schedule.steps=50", f"{ON} {OFF}", "optim.schedule.kind=linear"),
    ("optim.plateau.score=-1", f"{ON} {OFF}", ""),
    ("optim.plateau.share=0.9", f"{ON} {OFF}", "optim.plateau.score=-1"),
    *[
        (f"optim.{name}_schedule.{text}", algos, f"{switch} optim.{name}_schedule={{kind:linear,steps:80}}")
        for name, algos, switch in (
            *[(name, ON, "algo.ent_coef=0.1") for name in ("lambda", "entropy")],
            ("gamma", f"{ON} {OFF}", ""),
            ("update", OFF, ""),
            ("clip", "ppo", "algo.n_epochs=12"),
        )
        for text in ("kind=exponential", "final=0.001", "steps=20")
    ],
    ("optim.target_kl=1e-9", "ppo", ""),
    ("optim.rollout_size=12", ON, "algo.n_steps=null"),
    ("optim.time_horizon=2", ON, ""),
    ("optim.steps_per_update=7", OFF, ""),
    ("optim.update_factor=3", f"ppo {OFF}", ""),
    ("net.memory=8", ON, ""),
    ("net.sequence_length=2", ON, "net.memory=8"),
    ("net.scale_actions=false", ON, "env=pendulum env.goal_size=null env.solve_score=null"),
    ("noise.color=1.5", f"{ON} sac", ""),
    ("noise.color_steps=10", f"{ON} sac", "noise.color=1"),
    (
        "noise.color_until_paid=false",
        f"{ON} sac",
        "noise.color=1 env=CartPole-v1 env.goal_size=null env.solve_score=null",
    ),
    (
        "task_reward=0.1",
        f"{ON} {OFF}",
        "curiosity.rnd=0.1 env=pendulum env.goal_size=null env.solve_score=null",
    ),
    *[(f"curiosity.{name}=0.1", f"{ON} {OFF}", "") for name in ("icm", "rnd")],
    ("curiosity.net_arch=[7]", f"{ON} {OFF}", "curiosity.icm=0.1"),
    ("optim.saturation_penalty=1", "ddpg td3", ""),
    ("noise.kind=gaussian", OFF, "noise.kind=none"),
    ("noise.sigma=0.77", OFF, "noise.kind=gaussian"),
    ("noise.theta=0.9", OFF, "noise.kind=ou"),
    ("noise.schedule.kind=linear", OFF, "noise.kind=ou noise.schedule.kind=constant"),
    ("noise.schedule.final=0.7", OFF, "noise.kind=ou noise.schedule.kind=linear"),
    ("noise.schedule.steps=50", OFF, "noise.kind=ou noise.schedule.kind=linear"),
    ("replay.prioritized=true", OFF, "replay.prioritized=false"),
    ("replay.alpha=0.1", OFF, "replay.prioritized=true"),
    ("replay.beta=0.9", OFF, "replay.prioritized=true"),
    ("replay.beta_steps=50", OFF, "replay.prioritized=true"),
    ("replay.agents_per_step=1", OFF, ""),
    ("replay.recency=4", OFF, "replay.prioritized=false"),
    ("replay.optimistic=true", OFF, "algo.n_steps=3"),
    ("normalize.obs=false", f"{ON} {OFF}", "normalize.obs=true"),
    ("normalize.reward=true", f"{ON} {OFF}", "normalize.reward=false"),
    ("normalize.clip=0.5", f"{ON} {OFF}", "normalize.obs=true"),
    ("normalize.return_spread=5", f"{ON} {OFF}", "normalize.reward=true"),
    ("optim.count_padding=true", ON, "net.memory=8 net.sequence_length=32 algo.n_steps=16"),
    ("optim.normalize_rollout=true", ON, "algo.normalize_advantage=false"),
    ("optim.critic_lambda=1", ON, "curiosity.rnd=1"),
]

EVERYWHERE, PLAYER = "built-in gymnasium function Unity", "Unity"
OTHERS = [  # the override, and the backends that take it
    *[(override, EVERYWHERE) for override in ("env.name=mine", "env.solve_score=7", "env.solve_window=7")],
    *[(override, EVERYWHERE) for override in ("env.recent_lives=7", "env.max_episode_steps=7")],
    *[(override, EVERYWHERE) for override in ("env.num_agents=7", "env.frame_stack=2")],
    ("env.wrappers=[tests.plugins.Bonus]", EVERYWHERE),
    ("env.id=Pendulum-v1", "gymnasium"),
    ("env.goal_size=7", "built-in"),
    ("env.goal_speed=7", "built-in"),
    ("env.curriculum=[{goal_size:7}]", EVERYWHERE),
    ("+env.reset_parameters.mass=7", "gymnasium function Unity"),
    ("env.action_masks=false", "gymnasium function"),
    ("env.workers=2", ""),
    *[(text, PLAYER) for text in ("env.others=random", "env.arguments=[a]", "+env.engine.width=7")],
    *[(text, PLAYER) for text in ("+env.lessons.mass=[{value:7}]", "selfplay.enabled=true")],
    ("+behaviors.B.reward_scale=7", PLAYER),
    *[(f"selfplay.{name}=1", "") for name in ("save_steps", "swap_steps", "team_change", "window")],
    *[(f"selfplay.{name}=1", "") for name in ("latest_ratio", "initial_elo")],
    *[(text, EVERYWHERE) for text in ("imitation.demos=a", "net.image_encoder=resnet", "net.attention=8")],
    *[(text, EVERYWHERE) for text in ("net.observations=flat", "algo.replay_buffer_class=a.B")],
    ("replay.her=true", "gymnasium function Unity"),  # Reacher's recipe scales the rewards
    ("noise.epsilon_steps=7", ""),
    *[
        (f"imitation.{name}=7", "")
        for name in ("cloning", "cloning_steps", "cloning_epochs", "cloning_samples")
    ],
    *[(f"imitation.{name}=7", "") for name in ("batch_size", "gail", "gail_demos", "learning_rate")],
    *[
        (text, "")
        for text in ("imitation.gail_actions=false", "imitation.net_arch=[7]", "curiosity.learning_rate=7")
    ],
    ("+env.kwargs.amount=7", "gymnasium function"),
    ("env.executable=Other", "built-in Unity"),
    ("env.editor=true", "built-in"),
    *[(f"env.{text}", PLAYER) for text in ("protocol=api4", "behavior=B", "players=2", "num_areas=2")],
    *[(f"env.{text}", PLAYER) for text in ("group_reward=false", "side_channels=[a.B]", "overlap=false")],
    *[(f"env.{text}", PLAYER) for text in ("headless=false", "time_scale=2", "timeout=7", "max_restarts=7")],
    ("env.port=7000", PLAYER),
    *[(text, EVERYWHERE) for text in ("episodes=7", "max_env_steps=7", "stop_on_solve=false", "device=cpu")],
    *[(text, EVERYWHERE) for text in ("threads=2", "console=plain", "tensorboard=true", "note=mine")],
    *[(text, EVERYWHERE) for text in ("callbacks=[a.B]", "eval.every=7", "wandb.mode=offline")],
    *[(f"checkpoint.{text}", EVERYWHERE) for text in ("seconds=7", "steps=7", "keep=7")],
    *[(f"wandb.{text}", EVERYWHERE) for text in ("project=a", "entity=a", "name=a", "group=a", "tags=[a]")],
    *[(text, "") for text in ("eval.episodes=7", "eval.seed=7", "eval.choose_best=true", "wandb.video=true")],
]
START_OPTIONS = {"resume", "init_from", "init_checkpoint", "trust", "recipe", "algo._target_", "algo.policy"}


def key(override):
    return override.partition("=")[0].lstrip("+")


class ConstantReward(gymnasium.Env):
    """Env with the same reward at every step, whose episodes end only by a time limit."""

    observation_space = action_space = Box(-1, 1, (1,))

    def __init__(self, amount=1):
        self.amount = amount

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), self.amount, False, False, {}


gymnasium.register("Constant-v0", ConstantReward, max_episode_steps=10)


def make_constant(**kwargs):
    return gymnasium.make("Constant-v0", **kwargs)


def test_tables_cover_every_option():
    listed = {re.sub(r"\.(amount|mass|width|B\..*)$", "", key(row[0])) for row in (*LEARNING, *OTHERS)}
    assert listed | START_OPTIONS == {option for option, _ in fields(Config)}


@pytest.fixture(scope="module")
def fit_cached(tmp_path_factory):
    @functools.cache
    def run_of(algo, *overrides):
        settings = [*tiny(algo), "env.max_episode_steps=8", "episodes=3", *overrides]
        return fit(*settings, run_dir=tmp_path_factory.mktemp(algo))

    return run_of


@pytest.mark.slow
@pytest.mark.parametrize(("index", "row"), list(enumerate(LEARNING)), ids=[row[0] for row in LEARNING])
def test_learning_option_changes_weights(fit_cached, index, row):
    override, algos, switches = row[0], row[1].split(), row[2].split()
    algo = algos[index % len(algos)]
    baseline, changed = fit_cached(algo, *switches), fit_cached(algo, *switches, f"++{override}")
    shapes = [
        [weight.shape for weight in run.policy("last")["weights"].values()] for run in (baseline, changed)
    ]
    assert shapes[0] != shapes[1] or not same_weights(baseline, changed)
    with pytest.raises(UserError, match="resuming cannot change"):
        configure(f"resume={baseline.path}", f"++{override}", "trust=true")
    for other in [family.split()[0] for family in (ON, OFF) if not set(family.split()) & set(algos)]:
        with pytest.raises(UserError):
            fit_cached(other, *switches, f"++{override}")


@pytest.fixture(scope="module")
def backends(tmp_path_factory):
    """Return each backend's overrides, its env function, and a run on it."""
    folder = tmp_path_factory.mktemp("backends")
    chosen = {
        "built-in": ["env=reacher1", "env.max_episode_steps=10"],
        "gymnasium": ["env=Constant-v0"],
        "function": [],
        "Unity": ["env=unity", f"env.executable={make_player(folder, 'mlagents', lives=[10])}"],
    }
    found = {}
    for name, settings in chosen.items():
        make, settings = make_constant if name == "function" else None, ["algo=sac", *settings, *QUIET]
        found[name] = settings, make, fit(*settings, "episodes=1", env=make, run_dir=folder / name).path
    return found


@pytest.mark.slow
@pytest.mark.parametrize(("override", "accepted_by"), OTHERS, ids=[row[0] for row in OTHERS])
def test_other_option_applies_or_fails(backends, override, accepted_by):
    for name, (settings, make, run) in backends.items():
        before = flatten(to_dict(configure(*settings, env=make)))
        starts = {"new": [], "init_from": [f"init_from={run}"], "resume": [f"resume={run}"]}
        for start, source in starts.items() if key(override).startswith("env.") else [("new", [])]:
            is_fixed = start == "resume" and not has_role(key(override), Role.RESUMABLE)
            is_fixed &= key(override) not in ("env.players", "env.num_areas", "env.behavior")
            is_fixed &= key(override) != "env.num_agents" or name == "built-in"
            is_fixed |= (start, name, key(override)) == ("resume", "built-in", "env.executable")
            if name in accepted_by.split() and not is_fixed:
                after = flatten(to_dict(configure(*settings, *source, override, env=make)))
                assert after[key(override)] != before.get(key(override)), (name, start)
            else:
                with pytest.raises(UserError):
                    configure(*settings, *source, override, env=make)


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["gymnasium", "function"])
def test_env_settings_carry_over(tmp_path, backend, capsys):
    named, make = (["env=Constant-v0"], None) if backend == "gymnasium" else ([], make_constant)
    settings = [*named, {"env.kwargs": {"amount": 2}, "env.max_episode_steps": 25}]
    first = fit("algo=a2c", *QUIET, *settings, "episodes=1", env=make, run_dir=tmp_path / "first")
    runs = [fit(f"resume={first.path}", "episodes=2", env=make)]
    for index, again in enumerate([[], named]):
        warm = [f"init_from={first.path}", *again, *QUIET, "episodes=1"]
        runs.append(fit(*warm, env=make, run_dir=tmp_path / str(index)))
        assert evaluate(load_policy(first), *again, "episodes=1", env=make).scores == [50]
    assert {row.score for run in runs for row in run.scores()} == {50}
    assert (
        evaluate(load_policy(first), "env.max_episode_steps=3", "+env.kwargs.amount=5", env=make).mean == 15
    )
    assert evaluate(load_policy(first), "env.max_episode_steps=4", env=ConstantReward).mean == 4


def test_negative_threshold_allows_longer_episodes(tmp_path, monkeypatch):
    settings = ["algo=a2c", *QUIET, "env=Constant-v0", "env.solve_score=-5", "episodes=1"]
    with pytest.raises(UserError, match="Shorter episodes"):
        configure(*settings, "env.max_episode_steps=9")
    run = fit(*settings, "env.max_episode_steps=11", run_dir=tmp_path)
    monkeypatch.delitem(gymnasium.registry, "Constant-v0")
    assert run.scores()[0].score == 11
    assert load_policy(run).config.env.max_episode_steps == 11


def test_other_env_inherits_no_settings(trained):
    config = configure(f"init_from={trained('ppo').path}", "env=pendulum", "features=raw")
    assert (config.env.max_episode_steps, config.env.goal_size, config.env.solve_score) == (None, None, -250)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("deterministic=false", "draws its actions"),
        ("env.solve_score=3", "in training only"),
        ("env.timeout=3", "without a Unity player"),
        ("env.max_episode_steps=2000", "can only shorten"),
    ],
)
def test_enjoy_refuses_ineffective_options(trained, override, message):
    with pytest.raises(UserError, match=message):
        command(f"run_dir={trained().path}", "render=false", override, module="sb3_control.enjoy")


@pytest.mark.slow
def test_api_refuses_ineffective_options(trained, tmp_path):
    run = trained()
    with pytest.raises(UserError, match="trained already"):
        evaluate(load_policy(run), "algo.gamma=0.5")
    with pytest.raises(UserError, match="stays in"):
        fit(f"resume={run.path}", run_dir=tmp_path)
    with pytest.raises(UserError, match="stays in"):
        command(f"resume={run.path}", f"hydra.run.dir={tmp_path}")
    with pytest.raises(UserError, match="without init_from"):
        configure("init_checkpoint=last")
    with pytest.raises(UserError, match=r"without normalize\.reward=false"):
        configure("algo=ppo", "reward_scale=2")
    with pytest.raises(UserError, match="seeds="):
        command("seed=3", f"study={tmp_path}", module="sb3_control.tune")


@pytest.mark.slow
def test_step_budget_lifts_default_episodes(tmp_path):
    settings = ["algo=a2c", *QUIET, "env=Constant-v0", "env.max_episode_steps=1", "algo.n_steps=100"]
    assert fit(*settings, run_dir=tmp_path).summary["episodes"] == 1000
    assert fit(f"resume={tmp_path}", "max_env_steps=1200").summary["env_steps"] == 1200
    assert configure("max_env_steps=5", "episodes=3").most_episodes == 3


def test_group_rewards_are_counted(tmp_path):
    run = fit(*in_player(tmp_path, "a2c", agents=[[1]], grouped=True), "episodes=1", run_dir=tmp_path / "run")
    assert run.scores()[0].score == 4


class Keys(ConstantReward):
    def __init__(self, order):
        super().__init__()
        self.observation_space = Dict([(name, Box(-9, 9, (size,))) for name, size in order])

    def reset(self, *, seed=None, options=None):
        self.obs = {
            name: np.full(space.shape, ord(name) % 9) for name, space in self.observation_space.items()
        }
        return self.obs, {}

    def step(self, action):
        return self.obs, float(action[0]), False, True, {}


def test_dict_observations_match_by_name(tmp_path):
    def train(name, order, *more):
        settings = ["algo=a2c", *QUIET, "episodes=6", "env.frame_stack=2", *more]
        return fit(*settings, env=functools.partial(Keys, order), run_dir=tmp_path / name)

    order = [("a", 1), ("b", 2)]
    warm = f"init_from={train('first', order).path}"
    other = train("other", order[::-1], warm)
    assert same_weights(train("same", order, warm), other)
    more = f"resume={other.path}", "episodes=12"
    assert same_weights(train("other", order[::-1], *more), train("long", order, warm, "episodes=12"))
    with pytest.raises(UserError, match=r"knows the observations a \(1\), b \(2\)"):
        train("resized", [("a", 2), ("b", 1)], warm)


def test_float_max_bounds_are_unbounded(tmp_path):
    class Unbounded(ConstantReward):
        action_space = Box(np.finfo(np.float32).min, np.finfo(np.float32).max, (1,))

    with pytest.raises(UserError, match="unbounded"):
        fit("algo=sac", *QUIET, env=Unbounded, run_dir=tmp_path)


def experiment(folder, text):
    (folder / "experiment").mkdir(exist_ok=True)
    (folder / "experiment/mine.yaml").write_text(text)
    return functools.partial(configure, "experiment=mine", config_dir=folder)


def test_yaml_words_match_command_line(tmp_path):
    config = experiment(tmp_path, "wandb.tags: [on]\nnormalize.obs: on\nenv.name: NO\nnet.norm: none")()
    assert (config.wandb.tags, config.normalize.obs, config.env.name) == (["on"], True, "NO")
    kwargs = experiment(tmp_path, "env.kwargs: {a: 'NO', b: inf, on: True}")("env=pendulum").env.kwargs
    assert kwargs == configure("env=pendulum", "+env.kwargs={a:NO,b:inf,on:True}").env.kwargs
    for text in ("env.kwargs: {country: NO}", "callbacks: [{_target_: a.B, verbose: on}]"):
        with pytest.raises(UserError, match=r"line 1: .* is ambiguous"):
            experiment(tmp_path, text)("env=pendulum")


ARCH = "algo.policy_kwargs.net_arch"


@pytest.mark.parametrize(
    ("text", "overrides"),
    [
        (f"{ARCH}: {{pi: [8], qf: [4, 4]}}", []),
        (f"{ARCH}.pi: [8]\n{ARCH}.qf: [2]", [f"{ARCH}.qf=[4,4]"]),
        (None, [f"++{ARCH}={{pi:[8],qf:[4,4]}}"]),
        (None, [f"{ARCH}.pi=[8]", f"+{ARCH}.qf=[4,4]"]),
        (None, [{f"{ARCH}.pi": [8], f"{ARCH}.qf": [4, 4]}]),
    ],
)
def test_separate_widths_in_any_syntax(tmp_path, text, overrides):
    config = (experiment(tmp_path, text) if text else configure)(*overrides)
    assert config.widths == ([8], [4, 4])
    assert text or configure(configure(), *overrides).widths == config.widths


def test_sweep_over_separate_widths(tmp_path):
    widths = f"{ARCH}={{pi:[8],vf:[4]}},{{pi:[3],vf:[5]}}"
    settings = [override for override in tiny("a2c") if "arch" not in override]
    command("-m", *settings, widths, "episodes=1", f"hydra.sweep.dir={tmp_path}")
    found = sorted(load_policy(path.parent).config.widths for path in tmp_path.glob("*/config.yaml"))
    assert found == [([3], [5]), ([8], [4])]
