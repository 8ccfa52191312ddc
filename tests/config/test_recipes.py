"""Which settings apply to an env, and config files of other tools."""

import re

import gymnasium
import numpy as np
import pytest
import yaml

from sb3_control import UserError, configure, fit
from sb3_control.config.fields import flatten
from sb3_control.config.schema import to_dict
from sb3_control.tracking import messages
from tests.helpers import QUIET, command, same_weights, train_run
from tests.players import make_player

ENV = "env=Pendulum-v1"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("overrides", "recipe", "message"),
    [
        (["algo=sac", ENV], "general/sac", "our general recipe for SAC"),
        (["algo=ppo", "env=pendulum"], "general/ppo", "experiment=none gives SB3's defaults"),
        (["algo=td3", "env=reacher1"], "tuned/td3-reacher1", "tuned for this env"),
        (["algo=ppo", "env=unity", "env.editor=true"], "tuned/ppo-unity", "general recipe for PPO"),
        (["algo=sac", ENV, "experiment=none"], "defaults", "SB3's defaults"),
        (["algo=a2c", ENV], "general/a2c", "our general recipe for A2C"),
        (["experiment=ddpg_paper", ENV], "defaults", "SB3's defaults, except"),
    ],
)
def test_general_recipe_is_the_fallback(overrides, recipe, message):
    config = configure(*overrides)
    assert config.recipe == recipe
    assert message in messages.describe_recipe(config)
    assert config.normalize.obs == recipe.startswith(("general", "tuned"))
    assert config.env.num_agents in (None, 1)


def test_user_files_override_recipe(tmp_path):
    for name, text in {
        "env/mine.yaml": "# @package _global_\nenv: {name: mine, id: Pendulum-v1}\nalgo: {tau: 0.5}",
        "env/chooser.yaml": "# @package _global_\ndefaults: [mine, _self_, override /algo: ppo]",
        "tuned/td3-mine.yaml": "algo: {gamma: 0.5}",
        "algo/sac-big.yaml": "defaults: [sac]",
    }.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    sac, td3, big = (
        configure(f"algo={name}", "env=mine", config_dir=tmp_path) for name in ("sac", "td3", "sac-big")
    )
    chosen = configure("env=chooser", "~algo.tau", config_dir=tmp_path)
    assert (chosen.recipe, chosen.env.name) == ("general/ppo", "mine")
    assert (sac.recipe, sac.algo.tau) == ("general/sac", 0.5)
    assert (td3.recipe, td3.normalize.obs, big.normalize.obs) == ("tuned/td3-mine", False, False)


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["ddpg", "td3", "sac", "ppo"])
def test_update_ratio_ignores_agent_count(algo):
    ratios = []
    for agents in (1, 12, 100):
        config = configure(f"algo={algo}", ENV, f"env.num_agents={agents}")
        transitions = messages.rollout_steps(config) * agents
        ratios.append(messages.updates_per_round(config, transitions) / transitions)
        assert ("More parallel envs" in " ".join(messages.describe_schedule(config, agents))) == (agents == 1)
    assert max(ratios) < 1.5 * min(ratios)


@pytest.mark.slow
@pytest.mark.parametrize(
    "overrides",
    [
        "algo=sac algo.buffer_size=50 env.num_agents=50",
        "algo=sac algo.train_freq=[1,episode] algo.target_entropy=-2",
        "algo=sac algo.policy_kwargs.net_arch={pi:[16],qf:[32,32]}",
        "algo=td3 net.norm=batch noise.sigma=0.3 algo.gradient_steps=-1",
        "algo=ppo algo._target_=sb3_contrib.TRPO ~algo.n_epochs ~algo.clip_range algo.n_steps=7",
    ],
)
def test_typed_options_are_kept(overrides):
    ours, theirs = (
        flatten(to_dict(configure(ENV, *overrides.split(), *more))) for more in ([], ["experiment=none"])
    )
    typed = [key.lstrip("~") for key in re.findall(r"(?:^| )([\w.~]+)", overrides)]
    assert [ours.get(key) for key in typed] == [theirs.get(key) for key in typed]


def test_recipe_scales_to_player_agents(tmp_path):
    player = make_player(tmp_path, "api4", lives=[3] * 16)
    overrides = ["algo=ddpg", "env=unity", f"env.executable={player}", *QUIET]
    run = train_run(tmp_path / "run", *overrides, "episodes=1")
    known = configure("algo=ddpg", ENV, "env.num_agents=16")
    assert run.checked_config().algo == known.algo
    assert known.algo.gradient_steps > 1


@pytest.mark.slow
def test_old_sweep_continues_without_recipe(tmp_path):
    sweep = ["-m", ENV, "algo=ppo", "algo.n_steps=8", "env.max_episode_steps=4", *QUIET]
    sweep.append(f"hydra.sweep.dir={tmp_path}")
    command(*sweep, "seed=1", "episodes=1", "~tuned")
    (saved,) = tmp_path.glob("*/config.yaml")
    saved.write_text(re.sub(r"(recipe|  scale_actions|  action_masks): .*\n", "", saved.read_text()))
    command(*sweep, "seed=1,2", "episodes=2")
    command(f"resume={saved.parent}", "experiment=tuned", *sweep[1:-1], "seed=1", "episodes=3")
    configs = [yaml.safe_load(path.read_text()) for path in sorted(tmp_path.glob("*/config.yaml"))]
    assert [(config["episodes"], config["normalize"]["obs"]) for config in configs] == [
        (3, False),
        (2, False),
    ]


@pytest.mark.slow
def test_old_sweep_keeps_its_recipe(tmp_path):
    sweep = ["-m", ENV, "algo=sac", "env.max_episode_steps=4", *QUIET, f"hydra.sweep.dir={tmp_path}"]
    old = ["algo.ent_coef=auto_0.1", "algo.tau=0.05", "algo.learning_starts=100", "algo.target_entropy=auto"]
    old += [
        "~algo.policy_delay",
        "optim.steps_per_update=null",
        "noise.color=0",
        "replay={recency:0,optimistic:false}",
    ]
    constant = "{kind:constant,final:0.1,steps:1000000}"
    old += [f"optim.{name}={constant}" for name in ("schedule", "gamma_schedule", "update_schedule")]
    command(*sweep, "seed=1", "episodes=1", *old)
    (saved,) = tmp_path.glob("*/config.yaml")
    saved.write_text(re.sub(r"  (color|scale_actions|action_masks).*\n", "", saved.read_text()))
    command(*sweep, "seed=1,2", "episodes=2")
    configs = [yaml.safe_load(path.read_text()) for path in tmp_path.glob("*/config.yaml")]
    assert [(each["algo"]["ent_coef"], each["noise"]["color"]) for each in configs] == [("auto_0.1", 0)] * 2


ZOO = """
Pendulum-v1: &base
  n_envs: 4
  n_timesteps: !!float 1e5
  policy: 'MlpPolicy'
  normalize: "{'norm_obs': True, 'norm_reward': False}"
  learning_rate: lin_1e-3
  clip_range: lin_0.1
  policy_kwargs: "dict(log_std_init=-2, net_arch=[32, 16])"
Ant-v4:
  <<: *base
"""
ML_AGENTS = """
behaviors:
  Reacher:
    trainer_type: ppo
    hyperparameters: {buffer_size: 20240, learning_rate: 0.001, epsilon: 0.1, learning_rate_schedule: linear}
    network_settings: {normalize: true, hidden_units: 32, num_layers: 1}
    reward_signals: {extrinsic: {gamma: 0.995}, curiosity: {gamma: 0.5}}
    max_steps: 1.0e5
"""


@pytest.mark.parametrize("text", [ZOO, ML_AGENTS])
def test_foreign_config_file_is_refused(text, tmp_path):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment/theirs.yaml").write_text(text)
    with pytest.raises(UserError, match=r"RL Zoo or of mlagents-learn.*coming-from"):
        configure("experiment=theirs", config_dir=tmp_path)


@pytest.mark.parametrize("algo", ["a2c", "trpo"])
def test_one_update_without_epochs(algo):
    assert messages.updates_per_round(configure(f"algo={algo}"), 1280) == 1


@pytest.mark.parametrize(("share", "shown"), [(0.005, " 0.5% "), (0.07, " 7% ")])
def test_small_plateau_share_is_shown(share, shown):
    assert shown in " ".join(messages.describe_schedule(configure(f"optim.plateau.share={share}"), 20))


class Cliff(gymnasium.Env):
    """Env whose episodes terminate only after some time, once the agent has drifted far enough."""

    observation_space = action_space = gymnasium.spaces.Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = np.zeros(2, np.float32)
        return self.position, {}

    def step(self, action):
        self.position = self.position + 0.02 + action / 50
        return self.position, float(action[0]), bool(self.position.max() > 0.9), False, {}


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["sac", "td3"])
@pytest.mark.parametrize("stop", [48, 160])
def test_off_policy_recipe_resumes_exactly(tmp_path, algo, stop):
    settings = [f"algo={algo}", "env.num_agents=2", "algo.learning_starts=16", "algo.batch_size=8", *QUIET]
    settings += ["optim.update_schedule.steps=200", "optim.gamma_schedule.steps=200"]
    whole = fit(*settings, "max_env_steps=240", env=Cliff, run_dir=tmp_path / "whole")
    part = fit(*settings, f"max_env_steps={stop}", env=Cliff, run_dir=tmp_path / "part")
    assert np.load(part.checkpoints()[0] / "replay.npz")["is_optimistic"] == (stop == 48)
    assert same_weights(whole, fit(f"resume={part.path}", "max_env_steps=240", env=Cliff))
    assert 60 < whole.summary["updates"] < 100  # The integral of the schedule is about 82.


def test_typed_options_switch_the_recipe_off():
    config = configure(ENV, "algo=sac", "algo.gradient_steps=3", "algo.n_steps=5", "algo.gamma=0.9")
    assert (config.optim.steps_per_update, config.replay.optimistic) == (None, False)
    assert config.optim.update_schedule.kind == config.optim.gamma_schedule.kind == "constant"
