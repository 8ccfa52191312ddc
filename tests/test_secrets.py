"""Secrets and home paths stay out of reports, exports and W&B."""

import base64
import contextlib
import json
import shutil
import zipfile

import gymnasium
import pytest
from sb3_control.conf import job_name

from sb3_control import configure, evaluate, fit, load_policy
from sb3_control.config.secrets import redact_config, redact_text
from sb3_control.errors import UserError
from tests import tasks
from tests.helpers import QUIET, command, contents, in_player, paste, printed, tiny
from tests.report.helpers import table
from tests.tracking.test_wandb_online import server  # noqa: F401

TOKEN, PASSWORD = "tok-3141592653", "hunter2-hunter2"
SMALL = ["algo=a2c", "episodes=2", *QUIET]
ENV = ["env=tests.test_secrets:Guarded-v0", "+env.kwargs.api_token=${oc.env:SIM_TOKEN}"]


class Guarded(tasks.Toy):
    def __init__(self, api_token, fails_at=None, **others):
        super().__init__()
        assert api_token == TOKEN
        self.api_token, self.fails_at, self.steps = api_token, fails_at, 0
        Guarded.others = others

    def step(self, action):
        self.steps += 1
        if self.steps == self.fails_at:
            raise ConnectionError(f"{self.api_token} was refused in {__file__}")
        return super().step(action)


gymnasium.register("Guarded-v0", Guarded)


@pytest.fixture(autouse=True)
def token(monkeypatch):
    monkeypatch.setenv("SIM_TOKEN", TOKEN)


def files_containing(folder, *texts):
    return [path.name for path, data in contents(folder).items() if any(t.encode() in data for t in texts)]


def test_variable_is_passed_not_stored(tmp_path, monkeypatch):
    monkeypatch.setenv("LEVEL", "3")
    mixed = [
        "+env.kwargs.url='tcp://${seed}/${oc.env:SIM_TOKEN}'",
        "+env.kwargs.copy=${env.kwargs.api_token}",
    ]
    number = "+env.kwargs.level='${oc.decode:${oc.env:LEVEL}}'"
    monkeypatch.setenv("KEYS", f"{{first: {TOKEN}}}")
    mixed += ["+env.kwargs.more='${oc.decode:${oc.env:KEYS}}'", {"env.kwargs.text": "${oc.env:LEVEL}"}]
    run = fit(*SMALL, *ENV, *mixed, number, "wandb.mode=offline", run_dir=tmp_path)
    assert Guarded.others == {
        "url": f"tcp://0/{TOKEN}",
        "copy": TOKEN,
        "level": 3,
        "more": {"first": TOKEN},
        "text": "3",
    }
    assert run.config()["env"]["kwargs"]["api_token"] == "${oc.env:SIM_TOKEN}"
    fit(f"resume={tmp_path}", "episodes=3", "trust=true")
    command(f"runs={tmp_path}", "trust=true", "episodes=1", module="sb3_control.compare")
    assert "fresh episode" in (tmp_path / "comparison/report.md").read_text()
    assert files_containing(tmp_path, TOKEN) == []
    monkeypatch.delenv("SIM_TOKEN")
    with pytest.raises(UserError, match="needs the environment variable SIM_TOKEN"):
        evaluate(load_policy(run, trust=True))


def test_variable_in_wrapper_and_override(tmp_path, monkeypatch):
    monkeypatch.setenv("AMOUNT", "12345.5")
    wrapper = "env.wrappers=[{_target_:tests.plugins.Bonus,amount:'${oc.decode:${oc.env:AMOUNT}}'}]"
    rewards = []
    config = configure(*SMALL, ENV[0], wrapper, "normalize.reward=false")
    fit(config, ENV[1], callback=lambda seen, _: rewards.append(seen["rewards"][0]) or True, run_dir=tmp_path)
    assert min(rewards) > 12000
    assert files_containing(tmp_path, TOKEN) == []


@pytest.mark.slow
@pytest.mark.parametrize("step", [1, 9])
def test_errors_do_not_leak_secrets(tmp_path, step):
    with pytest.raises((UserError, ConnectionError)):
        fit(*SMALL, *ENV, f"+env.kwargs.fails_at={step}", "wandb.mode=offline", run_dir=tmp_path)
    table(tmp_path)
    assert files_containing(tmp_path, TOKEN) == []
    assert files_containing(tmp_path / "comparison", __file__) == []
    assert "was refused in test" in (tmp_path / "comparison/report.md").read_text()


@pytest.mark.slow
def test_wandb_and_reports_are_redacted(server, tmp_path, capsys):  # noqa: F811
    home, runs = tmp_path / "home", tmp_path / "home/runs"
    literals = [f"+env.kwargs.db.password={PASSWORD}", f"+env.kwargs.data={home}/maps"]
    literals.append(f"+env.kwargs.url='https://me:{PASSWORD[::-1]}@example.org'")
    first = fit(*SMALL, *ENV, *literals, "wandb.mode=auto", run_dir=runs / "gym")
    fit(*in_player(home, "a2c"), "episodes=2", "wandb.mode=offline", run_dir=runs / "unity")
    paste(printed(capsys.readouterr().out, "To upload: "))
    fit(f"init_from={first.path}", "trust=true", *SMALL, "wandb.mode=auto", run_dir=runs / "warm")
    for index, source in enumerate([*runs.iterdir(), f"[{runs}/gym,{runs}/unity]"]):
        command(f"runs={source}", f"out={tmp_path}/reports/{index}", module="sb3_control.compare")
    private = (TOKEN, PASSWORD, PASSWORD[::-1], str(tmp_path))
    sent = repr([server.runs, server.files, server.drafts])
    assert (
        [text for text in private if text in sent] == files_containing(tmp_path / "reports", *private) == []
    )
    assert "~/maps" in sent
    assert "oc.env:PASSWORD" in sent
    assert files_containing(tmp_path / "reports", "Player.x86_64")
    assert Guarded.others["db"] == {"password": PASSWORD}
    assert len(server.runs) == 3 <= len(server.committed)


def test_job_name_omits_home():
    assert "ada" not in job_name("env.executable=/home/ada/Game,seed=1")


def test_exports_omit_secrets_and_paths(tmp_path, monkeypatch):
    code = tmp_path / "code"
    code.mkdir()
    source = shutil.copy(tasks.__file__.replace("tasks.py", "plugins.py"), code / "own_nets.py")
    source.write_text(source.read_text().replace("width=5)", "width=5, token=None)"))
    monkeypatch.syspath_prepend(code)
    extractor = "net.extractor={_target_:own_nets.Encoder,token:${oc.env:SIM_TOKEN}}"
    run = fit(*tiny("a2c"), extractor, "episodes=1", run_dir=tmp_path / "run")
    for name in ("a.zip", "a.onnx"):
        command(
            f"run_dir={run.path}", f"out={tmp_path}/out/{name}", "trust=true", module="sb3_control.export"
        )
    entries = json.loads(zipfile.ZipFile(tmp_path / "out/a.zip").read("data")).values()
    pickles = b"".join(base64.b64decode(e[":serialized:"]) for e in entries if ":serialized:" in str(e))
    (tmp_path / "out/pickles").write_bytes(pickles)
    assert files_containing(tmp_path / "out", TOKEN, str(code)) == []
    assert b"own_nets.py" in pickles


@pytest.mark.parametrize("name", ["token", "apiKey", "HF_TOKEN", "db_password", "client_secret", "auth"])
def test_secret_names_are_masked(name):
    assert "1234" not in str(
        redact_config({"env": {"wrappers": [{name: 1234}], "kwargs": {name: {"x": "1234"}}}})
    )


def test_ordinary_names_are_not_masked():
    values = configure().model_dump() | {"more": {"max_tokens": 5, "obs_key": "state", "author": "me"}}
    assert redact_config(values) == values


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("Its log: /home/ada/runs/a/player.log.", "Its log: player.log."),
        (r"at C:\Users\ada\Game\Game.exe", "at Game.exe"),
        ("in '/Users/ada'", "in '~'"),
        ("see train/actor_loss, 1/2 or https://example.org/a/b", None),
    ],
)
def test_message_paths_become_file_names(text, shown):
    assert redact_text(text, {}) == (shown or text)


@pytest.mark.slow
def test_player_arguments_are_masked(tmp_path):
    words = [
        "--password",
        PASSWORD,
        "--api-token=abc-271828",
        "-secret",
        "${oc.env:SIM_TOKEN}",
        "--level",
        "3",
    ]
    settings = [*in_player(tmp_path, "ppo"), "episodes=2", "wandb.mode=offline", {"env.arguments": words}]
    with contextlib.chdir(tmp_path):
        run = fit(*settings, run_dir=tmp_path / "run")
    assert (
        f"--password {PASSWORD} --api-token=abc-271828 -secret {TOKEN}"
        in (run.path / "player.log").read_text()
    )
    command(f"runs={run.path}", module="sb3_control.compare")
    assert set(files_containing(run.path, PASSWORD, "abc-271828")) <= {
        "config.yaml",
        "meta.json",
        "player.log",
        "player.1.log",
    }
    assert not files_containing(run.path / "wandb", PASSWORD, "abc-271828", TOKEN)
    assert "--api-token=${oc.env:API_TOKEN}" in (run.path / "comparison/report.html").read_text()


@pytest.mark.parametrize(
    ("words", "shown"),
    [
        (["-password", "-x1", "--next"], ["-password", "${oc.env:PASSWORD}", "--next"]),
        (["--auth", "--level", "3"], ["--auth", "--level", "3"]),
        (["--level 3 --token abc"], ["--level 3 --token ${oc.env:TOKEN}"]),
        (["api_key=abc", "/pwd:abc"], ["api_key=${oc.env:API_KEY}", "/pwd:${oc.env:PWD}"]),
    ],
)
def test_spellings_of_secret_arguments(words, shown):
    assert redact_config({"env": {"arguments": words}})["env"]["arguments"] == shown
