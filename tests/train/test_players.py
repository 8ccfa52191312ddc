"""Training in mock players: several at once, agents that act asynchronously, masks and statistics."""

import json
import os

import numpy as np
import psutil
import pytest
from sb3_control.wrappers.unity.process import Channel

from sb3_control import configure, evaluate, fit, load_policy, make_env
from sb3_control.errors import UserError
from tests.helpers import follow, in_player, same_weights, timeless, train_run
from tests.players.ticks import length

IN_TURN = [[2, 0], [2, 0], [2, 1], [2, 1]]
COME_AND_GO = [[1, 0, 0, 2], [3, 1], [2, 0, 30, 4], [5, 2, 40], [1, 0, 45, 3], [2, 1, 50]]


def transitions(run):
    """Return the transitions that can be sampled from the replay buffer."""
    replay = np.load(run.checkpoints()[0] / "replay.npz")
    can_sample = replay["weights"].reshape(replay["valid"].shape) > 0
    return {name: replay[name][can_sample] for name in replay if replay[name].shape[:2] == can_sample.shape}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algo", "agents", "more"),
    [
        ("ddpg", IN_TURN, []),
        ("sac", COME_AND_GO, ["env.frame_stack=2", "env.players=2"]),
        ("td3", COME_AND_GO, ["env.max_episode_steps=4", "env.num_agents=6"]),
    ],
)
def test_async_transitions_are_never_mixed(tmp_path, capsys, algo, agents, more):
    settings = [
        *in_player(tmp_path, algo, agents=agents),
        "algo.buffer_size=30000",
        "normalize.obs=false",
        *more,
    ]
    run = train_run(tmp_path / "run", *settings, "episodes=12", "algo.n_steps=3")
    seen = transitions(run)
    before, after = seen["observations"][:, -6:], seen["next_observations"][:, -6:]
    episode = before[:, 0]
    assert (after[:, 0] == episode).all()
    assert (after[:, 1] == before[:, 1] + 1).all()
    assert (after[:, 3] == before[:, 3]).all()
    assert (seen["rewards"] == episode).all()
    np.testing.assert_allclose(after[:, 2], seen["actions"][:, 0], atol=1e-6)
    assert len(episode) == int(run.checkpoints()[0].name.rpartition("-")[2]) > 50
    assert run.summary["updates"] < 0.75 * len(episode)
    assert "Warning" not in capsys.readouterr().out
    if "env.frame_stack=2" in more:
        older, is_first = seen["observations"][:, :6], before[:, 1] == 0
        assert not older[is_first].any()
        assert (older[~is_first, :2] == before[~is_first, :2] - [0, 1]).all()
    if "env.max_episode_steps=4" in more:
        # An episode that is truncated between two decisions must end its column's return too.
        replay = np.load(run.checkpoints()[0] / "replay.npz")
        continues = (replay["dones"][:-1] == 0) & replay["valid"][:-1] & replay["valid"][1:]
        assert (replay["next_observations"][:-1][continues] == replay["observations"][1:][continues]).all()
    else:
        returns = {number * length(number) for number in range(1000)}
        assert all({row.min, row.max} <= returns for row in run.scores())
        assert len(run.scores()) == 12


@pytest.mark.slow
def test_async_run_resumes(tmp_path, capsys):
    settings = in_player(tmp_path, "sac", agents=IN_TURN)
    run = train_run(tmp_path / "run", *settings, "episodes=2", "normalize.obs=true")
    follow(capsys.readouterr().out, "Watch the policy: ", "episodes=1", "render=false")
    assert "episode 1  score 9.75 (4.00 to 16.00)" in capsys.readouterr().out
    run = fit(f"resume={run.path}", "episodes=4", settings[-1])
    assert run.meta["num_agents"] == 4
    assert len(run.scores()) == 4
    assert run.policy("last")["normalizer"]["obs"]["count"] < 1.5 * run.summary["env_steps"] + 10


def test_wrappers_refuse_async_agents(tmp_path):
    settings = [*in_player(tmp_path, "ppo", agents=IN_TURN), "env.wrappers=[tests.plugins.Bonus]"]
    with pytest.raises(UserError, match=r"act asynchronously.*without env.wrappers"):
        train_run(tmp_path / "run", *settings)


def test_parallel_players_survive_one_crash(tmp_path, monkeypatch):
    fault = {"fault": "exit", "fault_at": 7, "only_seed": 11}
    settings = [*in_player(tmp_path, "ppo", "mlagents", lives=[5, 5], **fault), "seed=10", "env.players=3"]
    events, before = [], set(psutil.Process().children())
    for name in ("send", "receive"):
        real = getattr(Channel, name)
        monkeypatch.setattr(
            Channel, name, lambda *args, real=real: events.append(real.__name__[0]) or real(*args)
        )
    ages = []
    run = train_run(
        tmp_path / "run",
        *settings,
        "episodes=3",
        "normalize.obs=false",
        "env.num_agents=2",
        callback=lambda seen, _: ages.append(seen["new_obs"][::2, 1].tolist()) or True,
    )
    assert ages[5:8] == [[1, 1, 1], [2, 0, 2], [3, 1, 3]]
    assert "".join(events).count("sss") >= len(ages)
    assert [row[1:4] for row in run.scores()] == [(5, 5, 5)] * 3
    assert run.meta["num_agents"] == 6
    logs = {log.name: log.read_text().splitlines() for log in run.path.glob("player*.log")}
    seeds = {name: lines[1].split()[1] for name, lines in logs.items()}
    assert seeds == {
        "player.log": "10",
        "player-2.1.log": "11",
        "player-2.log": "1000014",
        "player-3.log": "12",
    }
    assert len({lines[0].split()[3] for lines in logs.values()}) == 4
    assert set(psutil.Process().children()) <= before


def test_failed_start_leaves_no_player(tmp_path):
    before = set(psutil.Process().children())
    settings = in_player(tmp_path, "ppo", "api4", fault="exit", fault_times=1)
    with pytest.raises(UserError, match="exited with code 3"):
        train_run(tmp_path / "run", *settings, "env.players=3")
    assert set(psutil.Process().children()) <= before


def test_overlapped_updates_are_deterministic(tmp_path, monkeypatch):
    from sb3_control.agents import SAC

    events, settings = [], ["algo.train_freq=2", "algo.gradient_steps=4", "algo.use_sde=true", "episodes=6"]
    for owner, name in ((Channel, "send"), (Channel, "receive"), (SAC, "_sample")):
        real = getattr(owner, name)
        monkeypatch.setattr(
            owner, name, lambda *args, real=real: events.append(real.__name__[0]) or real(*args)
        )
    runs = [
        train_run(
            tmp_path / f"run{index}",
            *in_player(tmp_path, "sac", "api4", sleep=sleep),
            *settings,
            "env.num_agents=4",
        )
        for index, sleep in enumerate([0, 0.003])
    ]
    assert same_weights(*runs)
    assert timeless(runs[0]) == timeless(runs[1])
    assert "".join(events).count("s__r") == runs[0].summary["updates"] > 20


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["ppo", "a2c"])
def test_discrete_branches_respect_masks(tmp_path, capsys, caplog, algo):
    settings = in_player(tmp_path, algo, branches=[3, 2], agents=[[1]] * 16)
    run = train_run(
        tmp_path / "run", *settings, "episodes=40", "algo.learning_rate=0.01", "algo.ent_coef=0.01"
    )
    late = np.mean([row.score for row in run.scores()[-15:]])
    assert run.scores()[0].score < 4
    assert late > 4.8
    for deterministic in (False, True):
        played = evaluate(load_policy(run), settings[-1], episodes=30, deterministic=deterministic)
        # The episode number is observed, and training has moved past the low ones.
        assert np.mean(played.scores[-15:]) > 4
    assert "masked actions" not in capsys.readouterr().out + caplog.text


def test_maskable_ppo_finds_masks(tmp_path, caplog):
    from sb3_contrib import MaskablePPO

    settings = in_player(tmp_path, "td3", branches=[3, 2])
    env = make_env(*settings)
    model = MaskablePPO("MlpPolicy", env, n_steps=8, batch_size=24, n_epochs=1).learn(48)
    played = evaluate(model, *settings[-2:], episodes=1)
    env.close()
    assert played.scores
    assert "masked actions" not in caplog.text
    with pytest.raises(UserError, match="algo=ppo"):
        train_run(tmp_path / "run", *settings)


def test_statistics_and_custom_side_channel(tmp_path, capfd, monkeypatch):
    (tmp_path / "own_channel.py").write_text(
        "import uuid\nfrom mlagents_envs.side_channel import SideChannel\n"
        "class Own(SideChannel):\n    heard = []\n"
        "    def __init__(self): super().__init__(uuid.UUID(int=7))\n"
        "    def on_message_received(self, message): self.heard.append(message.read_int32())\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    settings = [
        *in_player(tmp_path, "a2c", agents=[[1]], statistics=True),
        "env.side_channels=[own_channel.Own]",
    ]
    run = train_run(tmp_path / "run", *settings, "episodes=2")
    second = json.loads((run.path / "info.jsonl").read_text().splitlines()[1])
    assert second == {"episode": 2, "player/Goal/Mean": 3, "player/Tick": 10, "player/Count": 5}
    assert __import__("own_channel").Own.heard[:3] == [1, 2, 3]
    assert "channel" not in capfd.readouterr().err
    with pytest.raises(UserError, match="trust=true"):
        load_policy(run)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["env.players=2"], "for a Unity player"),
        (["env=unity", "env.editor=true", "env.players=2"], "Editor is one player"),
        (["env=unity", f"env.executable={os.devnull}", "env.players=2", "env.port=65535"], "no room"),
        (["env=unity", "env.editor=true", "+env.reset_parameters.mass=[3,1]"], r"\[low,high\]"),
    ],
)
def test_invalid_player_options_are_refused(overrides, message):
    with pytest.raises(UserError, match=message):
        configure(*overrides)


def test_unknown_channel_warns_once(tmp_path, capfd):
    train_run(tmp_path / "run", *in_player(tmp_path, "a2c", statistics=True), "episodes=2")
    printed = "".join(capfd.readouterr())
    assert printed.count("Unknown side channel") == printed.count("env.side_channels registers") == 1
