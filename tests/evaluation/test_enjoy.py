import shutil
from pathlib import Path

import imageio_ffmpeg
import numpy as np
import onnx
import pytest
import torch
import yaml
from PIL import Image

from sb3_control import compare, enjoy, export, load_policy
from sb3_control.config.fields import merge
from sb3_control.errors import UserError
from sb3_control.evaluation.video import open_video
from tests.helpers import ALGOS, contents, train_run


@pytest.mark.slow
@pytest.mark.parametrize("algo", ALGOS)
def test_moved_run_replays_unchanged(trained, play, tmp_path, monkeypatch, algo):
    moved = shutil.copytree(
        trained(algo).path, tmp_path / "moved (1)", ignore=shutil.ignore_patterns("wandb")
    )
    before = contents(moved)
    monkeypatch.chdir(moved)
    report = play(f"run_dir={moved}")
    assert report == play(f"run_dir={trained(algo).path}")
    assert report["episodes"] == len(report["scores"]) == 2
    assert [report["mean"], report["std"]] == pytest.approx(
        [np.mean(report["scores"]), np.std(report["returns"])]
    )
    assert contents(moved) == before
    assert not (moved / "outputs").exists()


@pytest.mark.slow
def test_mismatched_env_is_rejected(trained, play):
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


def test_default_clip_size_is_limited(trained, play, tmp_path, monkeypatch):
    monkeypatch.setattr("sb3_control.evaluation.episodes.CLIP_BYTES", 60_000)
    play(f"run_dir={trained().path}", f"video={tmp_path / 'a.gif'}")
    play(f"run_dir={trained().path}", f"video={tmp_path / 'b.gif'}", "video_steps=30")
    assert (tmp_path / "a.gif").stat().st_size < 60_000 < (tmp_path / "b.gif").stat().st_size
    assert 1 < Image.open(tmp_path / "a.gif").n_frames < Image.open(tmp_path / "b.gif").n_frames == 30


def test_gif_preserves_frames(tmp_path):
    frames = np.zeros((4, 20, 30, 3), np.uint8)
    for index, frame in enumerate(frames):
        frame[index * 4 : index * 4 + 6, :9, index % 3] = 255
    with open_video(tmp_path / "a.gif", 10) as add:
        for frame in frames:
            add(frame)
    with Image.open(tmp_path / "a.gif") as gif:
        for index, frame in enumerate(frames):
            gif.seek(index)
            assert np.array_equal(gif.convert("RGB"), frame)
            assert gif.info["duration"] == 100


@pytest.mark.parametrize("batch", [[], [1], [2], ["n"]])
def test_foreign_onnx_any_batch_size(play, tmp_path, batch):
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
    assert load_policy(tmp_path / "p.onnx")(np.arange(9.0).reshape(3, 3)).tolist() == [[3], [12], [21]]
    assert play(f"policy={tmp_path / 'p.onnx'}", "env=pendulum")["mean"] < 0


class Toucher:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.slow
@pytest.mark.parametrize("trap", ["pickle", "target", "env", "resolver", "tag", "executable"])
def test_untrusted_run_executes_no_code(trained, tmp_path, monkeypatch, trap):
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
    (run / "config.yaml").write_text(yaml.safe_dump(merge(config, changes.get(trap, {}))) + tag)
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
    assert not marker.exists()
    assert bool(refusals) == (trap != "executable")
    assert trap != "resolver" or "${oc.env:HOME}" in (run / "comparison/table.csv").read_text()
