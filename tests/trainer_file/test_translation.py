"""Tests that settings and flags have the same effect as in ML-Agents."""

import math
import re

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from sb3_control import UserError, load_policy, open_run
from sb3_control.trainer_file.reading import read_flags, read_trainer_file
from sb3_control.trainer_file.translation import make_config
from tests.helpers import same_weights
from tests.trainer_file.helpers import for_all, player_log, scalars, trainer
from tests.unity.scenes import ledger


def lessons(behavior="Archer", measure="progress", thresholds=(0.2, 0.9)):
    criteria = {"behavior": behavior, "measure": measure}
    listed = [
        {"name": f"L{k}", "value": k, "completion_criteria": criteria | {"threshold": threshold}}
        for k, threshold in enumerate(thresholds, 1)
    ]
    return {"environment_parameters": {"wall": {"curriculum": [*listed, {"name": "last", "value": 9}]}}}


def walls():
    return {float(value) for value in re.findall(r'"wall": ([\d.]+)', player_log())}


def config(tmp_path, text, *flags):
    (tmp_path / "trainer.yaml").write_text(text)
    return make_config(read_trainer_file(read_flags([str(tmp_path / "trainer.yaml"), *flags], "")), 0, {})


def test_empty_signal_has_its_defaults(tmp_path):
    text = "default_settings:\n  reward_signals:\n    extrinsic:\n    curiosity:\n    rnd: null\n"
    result = config(tmp_path, text)
    assert (result.task_reward, result.curiosity.icm, result.curiosity.rnd) == (1, 1, 0)


def test_names_stay_text(tmp_path):
    text = "env_settings: {env_path: 1.20, env_args: [--level, 1.10, true]}\n"
    text += "checkpoint_settings: {run_id: 1.10}\n"
    env = config(tmp_path, text + "behaviors: {1.50: {}}").env
    file = read_trainer_file(read_flags([str(tmp_path / "trainer.yaml")], ""))
    assert (env.executable, env.arguments) == ("1.20", ["--level", "1.10", "true"])
    assert (file.options.checkpoint_settings.run_id, list(file.behaviors)) == ("1.10", ["1.50"])


def test_encoding_size_in_defaults(tmp_path):
    text = "default_settings: {reward_signals: {curiosity: {encoding_size: 256}}}\nbehaviors: {A: {}}"
    assert config(tmp_path, text).behaviors["A"]["curiosity"]["net_arch"] == [256, 256]


def test_zeros_and_blanks(tmp_path):
    text = "default_settings:\n  network_settings: {num_layers: 0, normalize: }\n"
    text += "  hyperparameters: {learning_rate: 0}"
    frozen = config(tmp_path, text)
    assert (frozen.widths[0], frozen.normalize.obs, frozen.algo.learning_rate) == ([128], False, 1e-10)
    result = config(tmp_path, "default_settings: {self_play: {team_change: 0, swap_steps: 0}}")
    assert (result.selfplay.team_change, result.selfplay.swap_steps) == (1, 1)


@pytest.mark.slow
class TestOnPlayer:
    def test_lessons(self, run_learn, capsys):
        settings = for_all(100) | lessons(thresholds=(0.5, 1))
        run_learn("hybrid", settings, areas=2)
        assert walls() == {1, 2}
        capsys.readouterr()
        run_learn("hybrid", settings | for_all(150), "--resume", areas=2)
        assert walls() == {2}
        output = capsys.readouterr().out
        assert "Parameter 'wall' is in lesson 'L2' and has value '2.0'." in output
        assert "at 100 env steps" in output
        run_learn("hybrid", settings | for_all(150, summary_freq=50), "--resume", "--inference", areas=2)
        output = capsys.readouterr().out
        assert "has value '2.0'" in output
        assert re.findall(r"Step: (\d+)\..* Not Training", output) == ["50", "100", "150"]

    def test_lessons_ignore_group_rewards(self, run_learn):
        run_learn("duel", for_all(200) | lessons("Kicker", "reward", [0.01]), areas=1)
        assert walls() == {1}
        run_learn("hybrid", for_all(200) | lessons("Archer", "reward", [0.01]), "--force", areas=1)
        assert walls() == {1, 9}

    def test_endless_lesson_is_reported(self, run_learn, capsys):
        with pytest.raises(UserError, match="from 0 to 1"):
            run_learn("hybrid", for_all(100) | lessons(thresholds=[30]))
        run_learn("hybrid", for_all(100) | lessons("Archr"))
        assert capsys.readouterr().out.count("waits for the behavior Archr") == 1

    def test_no_graphics_is_obeyed(self, run_learn):
        path = run_learn("small_camera", for_all(20), "--no-graphics", areas=1)
        assert "-nographics" in player_log()
        assert len(list(path.glob("player*.log"))) == 1

    def test_init_path(self, run_learn):
        first = open_run(run_learn("several", for_all(200), areas=4)).behaviors()
        start = {"init_path": str(first["Archer"] / "checkpoints/last.pt")}
        settings = {"behaviors": {"Robin": trainer(4, **start), "Walker": trainer(4)}}
        run_learn("several", settings, "--run-id=second", areas=4, names={"Archer?team=0": "Robin?team=0"})
        second = open_run("results/second").behaviors()
        assert same_weights(open_run(first["Archer"]), open_run(second["Robin"]))
        assert not same_weights(open_run(first["Walker"]), open_run(second["Walker"]))
        with pytest.raises(UserError, match="not a checkpoint"):
            run_learn("hybrid", for_all(4, init_path="trainer.yaml"), "--run-id=third")

    def test_keep_all_checkpoints(self, run_learn):
        path = run_learn("hybrid", for_all(70, keep_checkpoints=-1, checkpoint_interval=10), areas=2)
        assert len(list(path.glob("Archer/*.onnx"))) == 7

    @pytest.mark.parametrize("size", [60, 400])
    def test_replay_size_may_change(self, run_learn, size):
        def rewards(steps, buffer_size, *flags):
            settings = for_all(steps, buffer_size, trainer_type="sac")
            settings["default_settings"]["hyperparameters"]["steps_per_update"] = 20
            run = open_run(run_learn("small_camera", settings, *flags, areas=2))
            replay = np.load(run.checkpoints()[0] / "replay.npz")
            indices = np.arange(replay["written"][0])[-len(replay["valid"]) :] % len(replay["valid"])
            return np.hstack(
                [replay["rewards"][indices], replay["observations_pixels"].reshape(len(indices), -1)[indices]]
            )

        before, after = rewards(130, 100), rewards(140, size, "--resume")
        assert len(after) == min(size // 2, 55)
        np.testing.assert_array_equal(after[:-5], before[5 - len(after) :])

    def test_behaviors_get_their_own_files(self, run_learn):
        names = {"Kicker?team=0": "Team/Red?team=0", "Keeper?team=1": "Team:Red?team=1"}
        path = run_learn("duel", for_all(20), areas=1, names=names)
        sizes = {model.name: load_policy(model).observation_size for model in path.glob("*.onnx")}
        assert sizes == {"Team%2FRed.onnx": 1, "Team%3ARed.onnx": 2}

    def test_tags(self, run_learn, tmp_path):
        path = run_learn("hybrid", for_all(400, 200, summary_freq=100), areas=2)
        logged, returns = scalars(path / "Archer"), ledger(tmp_path, "Archer")
        assert list(logged["Environment/Cumulative Reward"].values()) == pytest.approx(
            returns[:40].reshape(4, 10).mean(axis=1)
        )
        assert set(logged["Environment/Episode Length"].values()) == {9}
        assert logged["Policy/Entropy"][100] == pytest.approx(
            math.log(2 * math.pi * math.e) / 2 + math.log(2), 0.01
        )
        assert list(logged["Losses/Policy Loss"]) == list(logged["Policy/Beta"]) == [300]
        assert logged["Losses/Policy Loss"][300] > 0
        histograms = EventAccumulator(str(path / "Archer")).Reload().Tags()["histograms"]
        assert histograms == ["Environment/Cumulative Reward_hist"]

    def test_statistics_cover_the_period(self, run_learn):
        path = run_learn(None, for_all(120, summary_freq=60), player="ticks", statistics=True)
        logged = scalars(path / "Ticks")
        assert (logged["Count"][120], logged["Goal/Mean"][120], logged["Tick"][120]) == (20, 3, 41)

    def test_action_mean_update_is_scaled(self, run_learn):
        settings = for_all(2, 32)
        settings["default_settings"]["hyperparameters"] |= {
            "num_epoch": 1,
            "learning_rate_schedule": "constant",
        }
        before = open_run(run_learn("hybrid", settings, areas=2)).policy("last")["weights"]
        settings["default_settings"]["max_steps"] = 34
        after = open_run(run_learn("hybrid", settings, "--resume", areas=2)).policy("last")["weights"]
        step = (after["action_net.bias"] - before["action_net.bias"]).abs()
        torch.testing.assert_close(step[:4], torch.tensor([1e-4, 3e-4, 3e-4, 3e-4]), rtol=0.01, atol=0)
