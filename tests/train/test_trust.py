"""Code that a run directory names runs only with ``trust=true``, or if the command names it too."""

import shutil

import pytest
import yaml

from sb3_control import fit, load_policy
from sb3_control.config.fields import merge
from sb3_control.errors import UserError
from tests.helpers import command, contents, follow, in_player, pendulum, stop_at, tiny

TRAP = {"_target_": "os.mkdir", "path": "sprung"}
NAMED = {
    "callbacks": [TRAP],
    "env.wrappers": [TRAP],
    "net.extractor": TRAP,
    "algo._target_": "trap.A2C",
    "env.id": "trap:Pendulum-v1",
    "env.kwargs": {"g": "${oc.env:HOME}"},
}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return fit(*pendulum("a2c"), "episodes=1", run_dir=tmp_path_factory.mktemp("original")).path


@pytest.mark.slow
@pytest.mark.parametrize("key", NAMED)
def test_untrusted_run_executes_nothing(original, tmp_path, monkeypatch, key):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "trap.py").write_text("open('sprung', 'w')")
    path = shutil.copytree(original, tmp_path / "run") / "config.yaml"
    path.write_text(yaml.safe_dump(merge(yaml.safe_load(path.read_text()), {key: NAMED[key], "trust": True})))
    before = contents(path.parent)
    for start in (command, fit):
        with pytest.raises(UserError, match="trust=true"):
            start("resume=run", "episodes=2")
    with pytest.raises(UserError, match="Not every job"):
        command("-m", "resume=run", "episodes=2")
    with pytest.raises(UserError, match="trust=true"):
        load_policy("run")
    assert not (tmp_path / "sprung").exists()
    assert contents(path.parent) == before


@pytest.mark.slow
def test_player_needs_naming_or_hint(tmp_path, monkeypatch, capsys):
    settings, run = [*in_player(tmp_path, "a2c"), "env.max_episode_steps=9"], tmp_path / "run"
    stop_at(12, monkeypatch, *settings, "episodes=4", f"hydra.run.dir={run}")
    output = capsys.readouterr().out
    with pytest.raises(UserError, match=r"env\.executable=.*trust=true"):
        command(f"resume={run}")
    assert (run / "launches").read_text() == "x"
    follow(output, "Continue: ")
    assert len(fit(f"resume={run}", settings[-2], "episodes=5").scores()) == 5


def test_repeated_code_needs_no_trust(tmp_path):
    wrapper, callback = "env.wrappers=[tests.plugins.Bonus]", "callbacks=[tests.plugins.Counter]"
    fit(*tiny("a2c"), wrapper, callback, "episodes=1", run_dir=tmp_path)
    with pytest.raises(UserError, match=r"names code: callbacks=tests\.plugins\.Counter\. "):
        fit(f"resume={tmp_path}", wrapper, "episodes=2")
    fit(f"resume={tmp_path}", wrapper, callback, "episodes=2")
    assert len(fit(f"resume={tmp_path}", wrapper, "callbacks=[]", "episodes=3").scores()) == 3


@pytest.mark.slow
def test_sweep_resumes_without_trust(tmp_path, capsys):
    sweep = ["-m", *in_player(tmp_path, "a2c"), "callbacks=[tests.plugins.Counter]", "seed=1,2"]
    for episodes in (1, 2):
        command(*sweep, f"hydra.sweep.dir={tmp_path}/sweep", f"episodes={episodes}")
    assert capsys.readouterr().out.count("Finished after 2 episodes") == 2
