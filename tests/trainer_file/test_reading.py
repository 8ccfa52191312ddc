"""Tests of parsing and translating a trainer file and its flags."""

import pytest
import yaml

from sb3_control import UserError
from sb3_control.config.resolve import for_behavior
from sb3_control.trainer_file.reading import read_flags, read_trainer_file
from sb3_control.trainer_file.translation import get_notes, make_config

FILE = """
default_settings:
  hyperparameters: {batch_size: 64, learning_rate_schedule: constant}
  max_steps: 5e5
behaviors:
  Ball:
    hyperparameters: {buffer_size: 640, beta_schedule: linear}
    network_settings: {normalize: true, hidden_units: 32, memory: {memory_size: 16}}
    time_horizon: 100
  Team:
    trainer_type: poca
    threaded: true
    self_play: {save_steps: 10, play_against_latest_model_ratio: 0.25}
    reward_signals: {extrinsic: {strength: 2}, rnd: {strength: 0.01}}
env_settings: {num_envs: 2, seed: 3}
environment_parameters:
  mass: 2
  size: {sampler_type: multirangeuniform, sampler_parameters: {intervals: [[1, 2], [4, 5]]}}
  wall:
    curriculum:
      - name: low
        value: {sampler_type: uniform, sampler_parameters: {min_value: 0, max_value: 4}}
        completion_criteria: {behavior: Ball, measure: progress, threshold: 0.1}
      - {name: high, value: 8}
"""


@pytest.fixture
def read(tmp_path):
    def read_text(text, *flags):
        (tmp_path / "trainer.yaml").write_text(text)
        return read_trainer_file(read_flags([str(tmp_path / "trainer.yaml"), *flags], ""))

    return read_text


def test_defaults_behaviors_and_flags_merge(read):
    config = make_config(
        read(FILE, "--env=Build", "--num-envs=4", "--width", "99", "--env-args", "--a", "b"), None, {}
    )
    ball, team, other = (for_behavior(config, name) for name in ("Ball", "Team", "Other"))
    assert (config.seed, config.env.players, config.env.engine["width"]) == (3, 4, 99)
    assert config.env.arguments == ["--a", "b"]
    assert not config.env.headless
    assert config.env.time_scale == 20
    assert {(each.algo.batch_size, each.max_env_steps) for each in (ball, team, other)} == {(64, 500_000)}
    assert (ball.optim.rollout_size, ball.optim.time_horizon, ball.net.memory) == (640, 100, 16)
    assert (other.optim.rollout_size, other.optim.time_horizon, other.net.memory) == (10_240, 64, None)
    assert ball.widths == ([32, 32], [32, 32])
    assert ball.normalize.obs
    assert not team.normalize.obs
    assert ball.optim.schedule.factor(500_000) == 1
    assert ball.algo.ent_coef * ball.optim.entropy_schedule.factor(500_000) == pytest.approx(1e-5)
    assert (team.selfplay.team_change, team.selfplay.latest_ratio, ball.selfplay.enabled) == (50, 0.25, False)
    assert (team.task_reward, team.curiosity.rnd, ball.curiosity.rnd) == (2, 0.01, 0)
    assert config.env.reset_parameters["mass"] == 2
    assert config.env.lessons["wall"][0].threshold == 50_000


def test_notes_list_differences(read):
    notes = "\n".join(get_notes(read(FILE, "--no-graphics"), False))
    assert "poca" not in notes
    assert "Team: These have no effect: threaded." in notes
    assert "These have no effect: no_graphics." in notes


def test_written_configuration_round_trips(read):
    file = read(FILE, "--env=Build")
    assert make_config(read(yaml.safe_dump(file.to_dict())), None, {}) == make_config(file, None, {})


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("hidden_units", "hiden_units", r"behaviors\.Ball\.network_settings\.hiden_units.*hidden_units"),
        ("save_steps", "safe_steps", r"self_play\.safe_steps"),
        ("rnd:", "rdn:", "rdn"),
        ("min_value", "minimum", "minimum"),
        ("env_settings", "env_setting", "env_setting"),
        ("poca", "dqn", "trainer_type"),
        ("batch_size: 64", "batch_size: many", "batch_size"),
        ("default_settings:", "default:\n  trainer: ppo", "0.16 or older"),
    ],
)
def test_error_names_the_key(read, old, new, message):
    with pytest.raises(UserError, match=message):
        make_config(read(FILE.replace(old, new)), None, {})
