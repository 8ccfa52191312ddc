import json
import shutil
from pathlib import Path

import imageio_ffmpeg
import numpy as np
import onnx
import pytest
import stable_baselines3
import torch
import yaml
from PIL import Image
from sb3_control.options import merged
from sb3_control.policies import onnx_policy
from sb3_control.video import recording

from sb3_control import agents, cli, compare, enjoy, export
from sb3_control.config import parse
from sb3_control.errors import UserError
from tests.helpers import ALGOS, tiny, train_run
from tests.players import make_player


@pytest.fixture
def play(tmp_path):
    def report_of(*arguments):
        enjoy.main(cli.prepare(["episodes=2", f"report={tmp_path / 'report.json'}", *arguments]))
        return json.loads((tmp_path / "report.json").read_text())

    return report_of


def contents(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.mark.parametrize("algo", ALGOS)
def test_a_moved_run_replays_and_stays_untouched(trained, play, tmp_path, monkeypatch, algo):
    moved = shutil.copytree(
        trained(algo).path, tmp_path / "moved (1)", ignore=shutil.ignore_patterns("wandb")
    )
    before = contents(moved)
    monkeypatch.chdir(moved)
    report = play(f"run_dir={moved}")
    assert (
        report == play(f"run_dir={trained(algo).path}") and report["episodes"] == len(report["scores"]) == 2
    )
    assert [report["mean"], report["std"]] == pytest.approx(
        [np.mean(report["scores"]), np.std(report["scores"])]
    )
    assert contents(moved) == before and not (moved / "outputs").exists()


@pytest.mark.parametrize("protocol", ["api4", "mlagents"])
def test_a_policy_scores_the_same_in_a_player(trained, play, tmp_path, protocol):
    player, run = make_player(tmp_path, protocol, task="reacher", agents=8), f"run_dir={trained().path}"
    there = play(run, f"env.executable={player}", "render=false", "episodes=1", "env.goal_size=16")
    assert there["backend"] == "Unity" and 0 < there["mean"] < 0.8
    assert there["mean"] == pytest.approx(
        play(run, "env.num_agents=8", "env.goal_size=16", "episodes=1")["mean"], abs=0.3
    )


def test_a_policy_that_does_not_fit_the_task_is_refused(trained, play):
    with pytest.raises(UserError, match=r"takes 33 inputs.*has 3 and 1"):
        play(f"run_dir={trained().path}", "env=pendulum")


def test_videos_need_no_display(trained, play, tmp_path, capsys):
    for name in ("a.gif", "a.mp4"):
        play(f"run_dir={trained().path}", f"video={tmp_path / name}", "video_steps=12")
    assert "no display" in capsys.readouterr().out
    assert (
        Image.open(tmp_path / "a.gif").n_frames
        == imageio_ffmpeg.count_frames_and_secs(tmp_path / "a.mp4")[0]
        == 12
    )


def test_a_gif_shows_the_frames_that_it_was_given(tmp_path):
    frames = np.zeros((4, 20, 30, 3), np.uint8)
    for index, frame in enumerate(frames):
        frame[index * 4 : index * 4 + 6, :9, index % 3] = 255
    with recording(tmp_path / "a.gif", 10) as add:
        for frame in frames:
            add(frame)
    with Image.open(tmp_path / "a.gif") as gif:
        for index, frame in enumerate(frames):
            gif.seek(index)
            assert np.array_equal(gif.convert("RGB"), frame) and gif.info["duration"] == 100


@pytest.mark.parametrize("algo", [*ALGOS, "tqc"])
def test_onnx_equals_the_deterministic_policy(trained, play, tmp_path, algo):
    run, rng = trained(algo), np.random.default_rng(5)
    export.main([f"run_dir={run.path}", f"out={tmp_path / 'p.onnx'}"])
    obs = rng.normal(0, 5, (1000, 33)).astype(np.float32)
    if algo != "tqc":  # which has no normaliser here to clip them
        obs[:100] *= rng.choice([0, 1, 1e6], (100, 33))
    expected = agents.load_model(parse(run.config()), run.policy("best")).predict(obs, deterministic=True)[0]
    np.testing.assert_allclose(onnx_policy(tmp_path / "p.onnx").act(obs), expected, atol=1e-5)
    task = ["env=reacher20", "env.num_agents=3", "env.max_episode_steps=20", "env.goal_size=22"]
    assert play(f"policy={tmp_path / 'p.onnx'}", *task)["mean"] == pytest.approx(
        play(f"run_dir={run.path}")["mean"], abs=0.01
    )


@pytest.mark.parametrize(
    ("algo", "option"),
    [("ppo", "algo.use_sde=true"), ("sac", "algo.use_sde=true"), ("ddpg", "net.norm=batch")],
)
def test_exports_respect_the_tasks_action_range(tmp_path, algo, option):
    task = ["env=pendulum", "env.goal_size=null", "env.solve_score=null"]
    run = train_run(tmp_path / "run", *tiny(algo), *task, option, "episodes=2")
    for name in ("p.onnx", "p.zip"):
        export.export(run, tmp_path / name)
    obs = np.random.default_rng(0).normal(size=(50, 3)).astype(np.float32)
    model = getattr(stable_baselines3, algo.upper()).load(tmp_path / "p.zip")
    np.testing.assert_allclose(
        onnx_policy(tmp_path / "p.onnx").act(obs), model.predict(obs, deterministic=True)[0], atol=1e-5
    )
    assert model.action_space.high == 2


def test_an_export_that_differs_is_not_written(trained, tmp_path, monkeypatch):
    monkeypatch.setattr("sb3_control.agents.onnx._Actor.forward", lambda self, obs: obs[:, :4] * 0)
    with pytest.raises(UserError, match="was not written"):
        export.export(trained(), tmp_path / "p.onnx")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("batch", [[], [1], [2], ["n"]])
def test_someone_elses_onnx_plays_whatever_its_batch_size(play, tmp_path, batch):
    ends = [
        [onnx.helper.make_tensor_value_info(n, onnx.TensorProto.DOUBLE, [*batch, k])]
        for n, k in (("x", 3), ("y", 1))
    ]
    weights = [onnx.numpy_helper.from_array(np.ones((3, 1)), "w")]
    graph = onnx.helper.make_graph([onnx.helper.make_node("MatMul", ["x", "w"], ["y"])], "g", *ends, weights)
    onnx.save(
        onnx.helper.make_model(graph, ir_version=8, opset_imports=[onnx.helper.make_opsetid("", 17)]),
        tmp_path / "p.onnx",
    )
    assert onnx_policy(tmp_path / "p.onnx").act(np.arange(9.0).reshape(3, 3)).tolist() == [[3], [12], [21]]
    assert play(f"policy={tmp_path / 'p.onnx'}", "env=pendulum")["mean"] < 0


class Toucher:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize("trap", ["pickle", "target", "env", "resolver", "tag", "executable"])
def test_someone_elses_run_runs_no_code(trained, tmp_path, monkeypatch, trap):
    run = shutil.copytree(trained().path, tmp_path / "run", ignore=shutil.ignore_patterns("wandb"))
    marker, config = tmp_path / "marker", trained().config()
    (tmp_path / "planted.py").write_text(f"#!/usr/bin/env python3\nopen({str(marker)!r}, 'w')")
    (tmp_path / "planted.py").chmod(0o755)
    monkeypatch.syspath_prepend(tmp_path)
    bare = {"features": "raw", "env.goal_size": None, "env.goal_speed": None}
    changes = {
        "target": {"algo._target_": "planted.DDPG"},
        "env": {**bare, "env.id": "planted:Foo-v0", "env.name": "gym"},
        "resolver": {
            "env.name": "${oc.env:HOME}",
            "algo.policy_kwargs.optimizer_kwargs": {"_target_": "planted.x"},
        },
        "executable": {"env.executable": str(tmp_path / "planted.py"), "env.timeout": 2},
    }
    tag = "x: !!python/object/apply:planted.x []\n" * (trap == "tag")
    (run / "config.yaml").write_text(yaml.safe_dump(merged(config, changes.get(trap, {}))) + tag)
    if trap == "pickle":
        torch.save({"weights": Toucher(marker)}, run / "checkpoints/best.pt")
    attempts = [
        lambda: enjoy.main([f"run_dir={run}", "episodes=1"]),
        lambda: export.main([f"run_dir={run}", f"out={tmp_path / 'p.zip'}"]),
        lambda: compare.main([f"runs={run}"]),
        lambda: train_run(tmp_path / "new", f"init_from={run}", "max_env_steps=1", "wandb.mode=disabled"),
    ]
    refusals = []
    for attempt in attempts:
        try:
            attempt()
        except UserError as error:
            refusals.append(error)
    assert not marker.exists() and bool(refusals) == (trap != "executable")
    assert trap != "resolver" or "${oc.env:HOME}" in (run / "comparison/table.csv").read_text()
