"""What earlier releases promised. ``pin.py`` made the fixtures with their own code."""

import json
import pkgutil
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from sb3_control import configure, evaluate, fit, load_policy, open_run
from sb3_control.agents.classes import algorithm_class
from sb3_control.config.resolve import parse
from sb3_control.export import export
from tests.helpers import ROOT, timeless, tiny
from tests.release.pin import RUNS, arguments

FIXTURES = Path(__file__).parents[1] / "fixtures"
RELEASE = FIXTURES / "release_0_1"


def accepts(now, then):
    """Whether every call that fitted the old arguments fits the new."""
    if then is None or "**kwargs" in now:
        return True
    places = [[name.rstrip("=") for name in names if not re.search(r"[!*]", name)] for names in (now, then)]
    bare = {name.rstrip("=!"): name for name in now}
    kept = all(name in now or "=" in bare.get(name.rstrip("=!"), "") for name in then)
    added = [name for name in now if name.rstrip("=!") not in {old.rstrip("=!") for old in then}]
    return (
        kept
        and places[0][: len(places[1])] == places[1]
        and all("=" in name or "*" in name for name in added)
    )


def test_every_released_name_works_from_its_old_path():
    names = json.loads((RELEASE / "names.json").read_text())
    found = {name: pkgutil.resolve_name(name) for name in names}
    changed = [name for name, then in names.items() if then and not accepts(arguments(found[name]), then)]
    assert len(names) > 700 and changed == []
    assert (
        not accepts(["a", "b"], ["a"]) and not accepts(["b", "a"], ["a", "b"]) and not accepts(["a"], ["a="])
    )


def test_old_modules_import_in_every_way_without_torch():
    script = """import sys, sb3_control.options
from sb3_control import cli, sizing
from sb3_control.config import parse
from sb3_control.schema import *
assert isinstance(parse(cli.compose('config', ['algo=ppo'])), Config)
assert sizing.TASK_SIZES[REACHER] == (33, 4)
assert sb3_control.options.flatten({'a': {'b': 1}}) == {'a.b': 1} and 'torch' not in sys.modules"""
    assert subprocess.run([sys.executable, "-c", script], cwd=ROOT).returncode == 0


def test_a_program_that_wires_the_old_callbacks_itself_still_trains(tmp_path):
    from sb3_control import agents, callbacks, config, runs, scenes, signals, tracking

    settings = configure(*tiny(), "episodes=2")
    with (
        runs.RunWriter(tmp_path / "old", config.plain(settings)) as run,
        tracking.Console(settings, run) as console,
        agents.torch_settings(1),
    ):
        model = agents.build_model(settings, scenes.open_scene(settings.env, 0))
        scores = callbacks.Scorekeeper(settings, run, console, time.perf_counter(), None)
        pacer = callbacks.Pacer(settings, scores)
        with pytest.raises(callbacks.Finished):
            model.learn(
                2**62, [scores, pacer, callbacks.Checkpointer(scores, pacer, signals.StopRequest(), None)]
            )
    assert timeless(run) == timeless(fit(settings, run_dir=tmp_path / "new"))


@pytest.mark.parametrize("name", RUNS)
def test_a_released_run_resumes_with_its_buffer_to_the_same_scores(tmp_path, capsys, name):
    before = open_run(shutil.copytree(RELEASE / name, tmp_path / name))
    rows, run = before.scores(), fit(f"resume={before.path}", "episodes=5")
    assert run.scores()[:3] == rows and "Warning" not in capsys.readouterr().out
    expected = np.load(RELEASE / f"{name}.npz")["scores"]
    np.testing.assert_allclose([row.score for row in run.scores()], expected, rtol=1e-3, atol=1e-3)
    assert run.summary["updates"] > before.summary["updates"]


@pytest.mark.parametrize("name", RUNS)
def test_a_released_run_and_its_zip_give_the_same_actions(tmp_path, name):
    run, pinned = open_run(RELEASE / name), np.load(RELEASE / f"{name}.npz")
    export(run, tmp_path / "p.onnx")
    for policy in (load_policy(run), load_policy(tmp_path / "p.onnx")):
        np.testing.assert_allclose(policy(pinned["obs"]), pinned["actions"], atol=1e-5)
    if sys.version_info[:2] != (3, 11):
        pytest.skip("A zip holds bytecode of the Python that wrote it")
    model = algorithm_class(parse(run.config())).load(RELEASE / f"{name}.zip")
    np.testing.assert_allclose(
        model.predict(pinned["obs"], deterministic=True)[0], pinned["actions"], atol=1e-6
    )


def test_the_first_run_of_format_1_opens_whole(tmp_path, capsys):
    path = shutil.copytree(FIXTURES / "run_format_1", tmp_path / "run")
    before = open_run(path).scores()
    assert len(evaluate(load_policy(path), episodes=1).scores) == 1
    after, output = fit(f"resume={path}", "episodes=4").scores(), capsys.readouterr().out
    assert "Resuming in episode 3" in output and "Warning" not in output
    assert after[:2] == before and len(after) == 4


def test_a_saved_run_without_a_net_arch_keeps_its_two_layers_of_64(tmp_path):
    from sb3_control.runs.state import save_state
    from sb3_control.runs.writer import RunWriter

    fit(*tiny("sac"), "algo.policy_kwargs.net_arch=[64,64]", "episodes=1", run_dir=tmp_path)
    with RunWriter(tmp_path) as run:
        config = run.config()
        del config["algo"]["policy_kwargs"]["net_arch"]
        run.write_config(config)
        for which in ("best", "last"):
            policy = run.policy(which)
            del policy["net_arch"]
            save_state(run.policy_path(which), policy)
    assert load_policy(tmp_path)(np.ones(33)).any()
    assert fit(f"resume={tmp_path}", "episodes=2").config()["algo"]["policy_kwargs"]["net_arch"] == [64, 64]
