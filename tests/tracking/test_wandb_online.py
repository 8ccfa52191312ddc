"""The real W&B client against the mock server in ``wandb_server``."""

import json
import os
import shutil
import sys

import numpy as np
import pytest
import wandb

from sb3_control import configure, fit, load_policy
from sb3_control.config.fields import flatten
from sb3_control.config.schema import Wandb
from sb3_control.errors import UserError
from sb3_control.tracking.wandb_client import resolve_mode
from sb3_control.train.plan import Plan
from tests.helpers import ROOT, command, paste, printed, run_without_wandb_service, tiny, train_run
from tests.wandb_file import logged
from tests.wandb_server import WandbServer

SETTINGS = [*tiny("a2c"), "wandb.mode=auto", "wandb.video=false"]
KEY = "k" * 40


@pytest.fixture
def server(tmp_path, monkeypatch):
    wandb.teardown()
    server, home = WandbServer(), tmp_path / "home"
    home.mkdir()
    monkeypatch.chdir(home)
    monkeypatch.delenv("WANDB_MODE")
    variables = {"BASE_URL": server.url, "API_KEY": KEY, "X_STATS_COREWEAVE_METADATA_BASE_URL": server.url}
    variables |= {"CONFIG_DIR": home / "config", "INIT_TIMEOUT": 20, "X_FILE_STREAM_TRANSMIT_INTERVAL": 0.1}
    for name, value in variables.items():
        monkeypatch.setenv(f"WANDB_{name}", str(value))
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(home))
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    yield server
    server.down = False
    wandb.teardown()
    server.shutdown()
    server.server_close()


@pytest.fixture
def short_timeouts(monkeypatch):
    for name in ("INIT", "LOGIN", "FINISH"):
        monkeypatch.setenv(f"WANDB_{name}_TIMEOUT", "2")
    monkeypatch.setattr(wandb.Api, "_HTTP_TIMEOUT", 1)


def run_wandb_cli(*arguments, **options):
    run_without_wandb_service([sys.executable, "-m", "wandb", *arguments], **options)


@pytest.mark.slow
def test_online_resume_and_model_artifact(server, tmp_path, capsys):
    run = train_run(tmp_path / "run", *SETTINGS, "episodes=3", "wandb.video=true", "checkpoint.steps=100")
    assert any(name.endswith(".gif") for name in server.files[run.meta["wandb_id"]])
    shutil.rmtree(run.checkpoints()[0])  # as after a kill, it goes back before episodes that W&B has
    run = fit(f"resume={run.path}", "episodes=5", "wandb.video=false")
    rows = [row for row in server.run.history if "score/mean" in row]
    assert [(row["episode"], row["score/mean"]) for row in rows] == [
        pytest.approx(row[:2]) for row in run.scores()
    ]
    assert json.loads(server.run.summary)["status"] == "finished"
    assert "sync" not in capsys.readouterr().out
    model = server.download_artifact(tmp_path / "download")
    command(f"run_dir={model}", "episodes=1", "render=false", module="sb3_control.enjoy")
    np.testing.assert_array_equal(load_policy(model)(np.ones(33)), load_policy(run)(np.ones(33)))
    assert train_run(tmp_path / "next", f"init_from={model}", *tiny("a2c"), "episodes=1").scores()
    with pytest.raises(UserError, match="init_from"):
        fit(f"resume={model}", "episodes=9")


@pytest.mark.slow
def test_client_decides_credentials_and_mode(server, monkeypatch):
    monkeypatch.delenv("WANDB_API_KEY")
    assert resolve_mode(Wandb()) == "offline"
    with pytest.raises(UserError, match="wandb login"):
        resolve_mode(Wandb(mode="online"))
    run_wandb_cli("login", "--host", server.url, KEY)
    monkeypatch.delenv("WANDB_BASE_URL")  # only the client's own files know the host now
    assert resolve_mode(Wandb()) == "online"
    monkeypatch.setenv("WANDB_BASE_URL", server.url)
    run_wandb_cli("offline")
    before = server.requests
    assert logged(train_run("run", *SETTINGS, "episodes=1").path)
    assert server.requests == before
    assert resolve_mode(Wandb(mode="online")) == "online"


def test_options_override_wandb_variables(server, tmp_path, monkeypatch):
    for name, value in {"PROJECT": "theirs", "TAGS": "a,b", "NAME": "1.10", "DIR": tmp_path}.items():
        monkeypatch.setenv(f"WANDB_{name}", str(value))
    run = train_run(tmp_path / "run", *SETTINGS, "episodes=1", f"wandb.group={'g' * 200}")
    assert [server.run.fields[key] for key in ("project", "tags", "displayName")] == [
        "theirs",
        ["a", "b"],
        "1.10",
    ]
    assert len(server.run.fields["groupName"]) == 128
    assert (tmp_path / "wandb").is_dir()
    assert not (run.path / "wandb").exists()
    overrides = ["wandb.project=sb3_control", "wandb.tags=[]", "wandb.name=mine"]
    given = Plan(configure(*overrides)).with_wandb_settings(overrides).config.wandb
    assert (given.project, given.tags, given.name) == ("sb3_control", [], "mine")
    command("entity=team", module="sb3_control.dashboard")
    assert server.workspaces[0]["projectName"] == "theirs"
    assert "score/window_mean" in server.workspaces[0]["spec"]


@pytest.mark.slow
def test_initial_outage_syncs_after_move(server, short_timeouts, tmp_path, capsys):
    server.down = True
    run = train_run(tmp_path / "run", *SETTINGS, "episodes=3", "checkpoint.steps=100")
    server.down = False
    shutil.rmtree(run.checkpoints()[0])  # and all else that a kill does:
    (log,) = run.path.glob("wandb/offline-run-*/*.wandb")
    os.truncate(log, log.read_bytes().index(b"score/mean", log.read_bytes().index(b"score/mean") + 1))
    (run.path / "meta.json").write_text(json.dumps({"wandb_id": run.meta["wandb_id"]}))
    run = fit(f"resume={run.path}", "episodes=5")
    output = capsys.readouterr().out
    assert "Logging offline instead" in output
    assert "this one is offline too" in output
    best = run.policy_path("best").read_bytes()
    run_wandb_cli("sync", "wandb", cwd=shutil.move(run.path, tmp_path / "elsewhere"))
    steps = [row["_step"] for row in server.run.history]
    assert server.run.episodes == [1, 2, 3, 4, 5]
    assert steps == sorted(set(steps))
    assert server.files[server.committed[-1]]["checkpoints/best.pt"] == best


@pytest.mark.slow
@pytest.mark.parametrize("until", [4, None])
def test_later_outage_loses_nothing(server, tmp_path, capsys, request, monkeypatch, until):
    def toggle_outage(variables, _):
        episode = variables["self"].num_timesteps // 60
        server.down = 2 <= episode < (until or 99)
        return True

    if until is None:
        request.getfixturevalue("short_timeouts")
        monkeypatch.setenv("WANDB_INIT_TIMEOUT", "20")
    run = train_run(tmp_path / "my run", *SETTINGS, "episodes=5", callback=toggle_outage)
    server.down, output = False, capsys.readouterr().out
    assert ("sync" in output) == (until is None)
    if until is None:
        monkeypatch.delenv("WANDB_FINISH_TIMEOUT")
        paste(printed(output, "To upload the rest: "))
    assert server.run.episodes == [1, 2, 3, 4, 5]
    assert server.files[server.committed[-1]]["checkpoints/best.pt"] == run.policy_path("best").read_bytes()


@pytest.mark.slow
def test_sweep_agent_run_resumes(server, tmp_path):
    sampled = {"algo.target_kl": None, "algo.learning_rate": 1e-5, "algo.n_epochs": 2, "normalize.obs": False}
    sampled |= {"algo.policy_kwargs.net_arch": {"pi": [8], "vf": [8, 8]}, "eval.every": None}
    sampled |= {"net.activation": "elu", "init_from": None, "wandb.tags": ["a b", "c"], "env.name": "my arms"}
    fixed = [
        *tiny("ppo"),
        "wandb.mode=auto",
        "wandb.video=false",
        "episodes=1",
        f"hydra.run.dir={tmp_path / 'run'}",
    ]
    server.sweep = {"command": [sys.executable, "-m", "sb3_control", *fixed, "${args}"], "method": "grid"}
    arguments = {key: {"value": value} for key, value in sampled.items()}
    server.commands = [{"type": "run", "run_id": "drawn", "program": "", "args": arguments}]
    fast_agent = "import wandb.wandb_agent as a, wandb.cli.cli as c; a.Agent.POLL_INTERVAL = 0.2; c.cli()"
    run_without_wandb_service([sys.executable, "-c", fast_agent, "agent", "--count=1", "team/swept/sweep"])
    run = fit(f"resume={tmp_path / 'run'}", "episodes=2")
    values = flatten(run.config()) | {
        "algo.policy_kwargs.net_arch": run.config()["algo"]["policy_kwargs"]["net_arch"]
    }
    assert {key: values[key] for key in sampled} == sampled
    assert list(server.runs) == ["drawn"]
    assert server.run.fields["project"] == "swept"
    assert server.run.episodes == [1, 2]


@pytest.mark.slow
def test_users_run_stays_open(server, tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_RUN_ID", "theirs")  # As under wandb.agent
    with wandb.init(project="own", config={"seed": "mine"}) as user_run:
        user_run.log({"before": 1}, step=10**6)
        train_run(tmp_path / "run", *SETTINGS, "episodes=3")
        assert wandb.run is user_run
        assert (user_run.config["seed"], user_run.config["algorithm"]) == ("mine", "a2c")
        user_run.log({"after": 1})
    assert server.run.episodes == [1, 2, 3]
    assert server.run.history[-1]["after"] == 1
    assert server.committed
