import json
import logging
import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from sb3_control.wrappers.unity.executable import find_executable

from sb3_control.wrappers import SceneEnv, SceneError, SceneVecEnv, UnityScene
from tests.helpers import wait_for
from tests.players import ROOT, make_player
from tests.players.ticks import length

both = pytest.mark.parametrize("protocol", ["api4", "mlagents"])
ZEROS = np.zeros((4, 2))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def has_exited(pid):
    return not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


@both
def test_agents_keep_their_slots(launch, protocol):
    scene = launch(protocol, {"shuffle": True, "new_ids": True}, seed=5)
    assert scene.player.launcher.protocol == protocol
    assert scene.num_agents == 4
    assert scene.reset(5).tolist() == [[agent, 0, 0, 5] for agent in range(4)]
    actions = np.array([[0.125, 0], [0.25, 0], [0.5, 0], [-1, 0]])
    for number in range(1, 17):
        step, ages = scene.step(actions), np.array([number % 3, *[number % 5] * 3])
        assert step.terminated.tolist() == [number % 3 == 0, False, False, False]
        assert step.truncated.tolist() == [False, *[number % 5 == 0] * 3]
        assert step.reward.tolist() == [1] * 4
        assert step.obs[:, 1].tolist() == ages.tolist()
        if protocol == "api4" or number < 5:  # new ids may swap the slots of agents that end together
            assert step.obs[:, 0].tolist() == [0, 1, 2, 3]
        assert step.obs[:, 2].tolist() == (actions[:, 0] * (ages > 0)).tolist()
        final_ages = np.array([3, 5, 5, 5]) - (protocol == "api4")  # API-4 never sends the last observation
        assert step.final_obs[:, 1].tolist() == np.where(step.done, final_ages, ages).tolist()


@both
def test_settings_reach_the_player(launch, protocol, tmp_path):
    scene = launch(protocol, reset_parameters={"goal_size": 2.5}, time_scale=1, headless=False)
    assert scene.reset(9)[0, 3] == 9
    scene.close()
    log = (tmp_path / "player.log").read_text()
    assert '"goal_size": 2.5' in log
    assert "-nographics" not in log
    assert "asked to quit" in log
    assert ("is_training 0" if protocol == "api4" else "time_scale 1.0") in log


@pytest.mark.slow
@both
@pytest.mark.parametrize(
    ("quirks", "options", "message"),
    [
        ({"fault": "exit"}, {"timeout": 600}, r"exited with code 3 before it connected.*player\.log"),
        ({"fault": "stall"}, {"timeout": 0.5}, r"did not connect within 0.5 s.*player\.log"),
        ({"version": "API-9"}, {}, r"speaks version 'API-9'.*player\.log"),
        ({"fault": "garbage"}, {}, "malformed"),
        ({"fault": "huge"}, {}, "40 MiB"),
        ({"camera": True}, {}, "cameras|malformed"),
        ({"second_brain": True}, {}, "several behaviors.*Other"),
        ({}, {"behavior": "Walker"}, "no behavior Walker.*Reacher"),
    ],
)
def test_unusable_player_is_rejected(launch, protocol, quirks, options, message):
    with pytest.raises(SceneError, match=message):
        launch(protocol, quirks, **options)


@both
def test_protocol_error_names_remedy(launch, protocol):
    with pytest.raises(SceneError, match=f"env.protocol={protocol}"):
        launch(protocol, protocol="api4" if protocol == "mlagents" else "mlagents")


@both
def test_one_of_several_behaviors(launch, protocol):
    scene = launch(
        protocol, {"second_brain": True}, behavior="ReacherBrain" if protocol == "api4" else "Reacher"
    )
    scene.reset()
    assert scene.step(ZEROS + 0.5).obs[:, 2].tolist() == [0.5] * 4


def test_unknown_parameter_is_rejected(launch):
    with pytest.raises(SceneError, match="Did you mean goal_size"):
        launch("api4", reset_parameters={"goal_sise": 1})


@both
def test_asynchronous_agents_are_rejected(launch, protocol):
    with pytest.raises(SceneError, match="began with 4 agents, but now 3"):
        launch(protocol, {"partial": True}).step(ZEROS)


@pytest.mark.slow
@both
@pytest.mark.parametrize("fault", ["exit", "stall", "garbage", "short"])
def test_restart_invalidates_the_transition(launch, protocol, fault, tmp_path, monkeypatch):
    monkeypatch.setattr("sb3_control.wrappers.unity.process.QUIT_SECONDS", 0.1)
    scene = launch(protocol, {"fault": fault, "fault_at": 2, "fault_times": 1})
    env = SceneVecEnv(scene)
    env.reset()
    before = env.step(ZEROS)[0]
    scene.player.session.channel.timeout = 0.5
    obs, reward, done, infos = env.step(ZEROS)
    assert env.last_step.broken
    assert done.all()
    assert not reward.any()
    assert not obs[:, 1].any()
    assert all(info["invalid"] and info["TimeLimit.truncated"] for info in infos)
    assert np.array_equal([info["terminal_observation"] for info in infos], before)
    assert env.step(ZEROS)[0][:, 1].tolist() == [1] * 4
    assert (tmp_path / "player.1.log").exists()


def test_restarts_are_bounded(launch):
    scene = launch("api4", {"fault": "exit", "fault_at": 1}, max_restarts=2)
    assert scene.step(ZEROS).broken
    assert scene.step(ZEROS).broken
    with pytest.raises(SceneError, match=r"Gave up, since env.max_restarts=2"):
        scene.step(ZEROS)


@both
def test_nan_is_logged_and_contained(launch, protocol, caplog):
    env = SceneVecEnv(launch(protocol, {"nan_at": 50, "lives": [99] * 4}))
    env.reset()
    with caplog.at_level(logging.WARNING, "sb3_control"):
        steps = [env.step(ZEROS) for _ in range(53)]
    assert all(np.isfinite(obs).all() and np.isfinite(reward).all() for obs, reward, _, _ in steps)
    invalid = [
        (at, agent) for at, step in enumerate(steps, 1) for agent in range(4) if step[3][agent].get("invalid")
    ]
    assert invalid == [(50, 2), (50, 3), (51, 2)]
    assert env.guard.count == 2
    assert "non-finite" in caplog.text


def test_parallel_players_get_loopback_ports(tmp_path):
    player = make_player(tmp_path, "api4")
    for _ in range(2):
        with ThreadPoolExecutor(4) as pool:
            scenes = list(pool.map(lambda _: UnityScene(player), range(4)))
        listening = {
            c.laddr.port: c.laddr.ip for c in psutil.Process().net_connections() if c.status == "LISTEN"
        }
        ports = {scene.player.session.channel.port for scene in scenes}
        for scene in scenes:
            scene.close()
        assert len(ports) == 4
        assert all(listening[port].endswith("127.0.0.1") for port in ports)


def test_busy_port_is_reported(launch):
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        pytest.raises(SceneError, match="Cannot listen on port"),
    ):
        launch("api4", port=server.getsockname()[1])


def test_editor_connects(tmp_path):
    port, player = free_port(), make_player(tmp_path, "mlagents", lives=[4])
    with ThreadPoolExecutor(1) as pool:
        opening = pool.submit(UnityScene, None, port=port)
        wait_for(lambda: any(c.laddr.port == port for c in psutil.Process().net_connections()))
        with subprocess.Popen([player, "--mlagents-port", str(port)], cwd=tmp_path) as editor:
            env = SceneEnv(opening.result())
            assert env.reset(seed=3)[0].shape == (4,)
            assert env.step(np.zeros(2))[1] == 1
            env.close()
    assert editor.returncode == 0


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["pass", "raise ValueError", "os.kill(os.getpid(), 9)"])
def test_player_exits_with_parent(tmp_path, ending):
    player, log = make_player(tmp_path, "mlagents"), tmp_path / "player.log"
    program = (
        "import os, sys; from sb3_control.wrappers import UnityScene\n"
        "scene = UnityScene(sys.argv[1], log_file=sys.argv[2])\n"
        f"os.kill(int(open(sys.argv[2]).read().split()[1]), {signal.SIGSTOP.value})\n{ending}"
    )
    subprocess.run([sys.executable, "-c", program, player, log], cwd=ROOT, timeout=60, capture_output=True)
    wait_for(lambda: has_exited(int(log.read_text().split()[1])))


@pytest.mark.parametrize(
    ("system", "files", "spellings"),
    [
        (
            "Linux",
            ["my.x86 builds/R 1/R.x86_64", "my.x86 builds/R 1/R.x86"],
            ["", "R 1", "R 1/R", "R 1/R.x86_64"],
        ),
        ("macOS", ["my.x86 builds/R.app/Contents/MacOS/Other"], ["", "R", "R.app"]),
        ("Windows", ["my.x86 builds/R.exe", "my.x86 builds/UnityCrashHandler64.exe"], ["", "R", "R.exe"]),
    ],
)
def test_executable_path_spellings(tmp_path, system, files, spellings):
    paths = [make_player(tmp_path, "api4", name) for name in files]
    assert {find_executable(tmp_path / "my.x86 builds" / name, system) for name in spellings} == {paths[0]}


def test_bad_path_names_remedy(tmp_path):
    make_player(tmp_path, "api4", "locked/R.x86_64").chmod(0o644)
    for name in ("windows/R.exe", "two/A.x86_64", "two/B.x86_64", "R.zip"):
        make_player(tmp_path, "api4", name)
    cases = {
        "locked": "chmod",
        "R.zip": "Unpack",
        "windows": "for Windows",
        "two": "several",
        "none": "no Unity player",
    }
    for name, message in cases.items():
        with pytest.raises(SceneError, match=message):
            find_executable(tmp_path / name, "Linux")


def test_matches_genuine_client(launch, tmp_path):
    python = os.environ.get("SB3_CONTROL_ORACLE_PYTHON")
    if not python:
        pytest.skip("SB3_CONTROL_ORACLE_PYTHON does not name a Python with unityagents 0.4.0; see .ci/run")
    scene = launch("api4", {"task": "reacher", "agents": 3}, seed=7, reset_parameters={"goal_size": 9})
    command = [python, ROOT / "tests/players/genuine_client.py", "Player.x86_64", str(free_port()), "1003"]
    output = subprocess.run(
        command, cwd=tmp_path, capture_output=True, text=True, timeout=200, check=True
    ).stdout
    theirs, rng = (
        json.loads(next(line for line in output.splitlines() if line[:1] == "{")),
        np.random.RandomState(0),
    )
    first, steps = scene.reset(7), [scene.step(rng.uniform(-1, 1, (3, 4))) for _ in range(1003)]
    assert np.array_equal(theirs["vector_observations"], [first, *(step.obs for step in steps)])
    assert np.array_equal(theirs["rewards"][1:], [step.reward for step in steps])
    assert np.sum(theirs["rewards"]) > 0
    assert (
        theirs["local_done"][1:] == theirs["max_reached"][1:] == [step.truncated.tolist() for step in steps]
    )
    assert theirs["local_done"][1001] == [True] * 3


@both
def test_player_bypasses_proxy(launch, protocol, monkeypatch):
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("no_grpc_proxy", "example.org")
    assert launch(protocol).num_agents == 4


def test_mock_honors_proxy_and_keeps_running(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        proxy.settimeout(60)
        variables = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
        variables["http_proxy"] = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        command = [make_player(tmp_path, "api4"), "--port", "5005"]
        with subprocess.Popen(command, cwd=tmp_path, env=variables) as player:
            with proxy.accept()[0] as call:
                request = call.recv(100)
            with pytest.raises(subprocess.TimeoutExpired):
                player.wait(0.5)
            player.kill()
    assert request.startswith(b"CONNECT localhost:5005")


def test_time_scale_and_num_areas(launch, caplog, tmp_path):
    launch("mlagents", time_scale=0.5, num_areas=6, reset_parameters={"mass": (1, 2)})
    log = (tmp_path / "player.log").read_text()
    assert "no time scale under 1" in caplog.text
    assert "num_areas 6" in log
    assert "sampler mass 0 1.0 2.0" in log
    with pytest.raises(SceneError, match=r"API-4.*num_areas"):
        launch("api4", num_areas=2)


def test_api4_resamples_each_episode(launch, tmp_path):
    scene = launch("api4", {"lives": [2, 2]}, reset_parameters={"goal_size": (3, 4)})
    assert [scene.step(np.zeros((2, 2))).done.all() for _ in range(4)] == [False, True] * 2
    lines = (tmp_path / "player.log").read_text().splitlines()
    sizes = [json.loads(line[11:])["goal_size"] for line in lines if line.startswith("parameters")]
    assert len(set(sizes)) == 3
    assert all(3 <= size <= 4 for size in sizes)


def test_late_behavior_is_found(launch):
    scene = launch("ticks", {"late": 30}, behavior="Ticks")
    assert scene.agent_spec.sensor_shapes == [(2,), (2, 2)]
    assert scene.reset()[:, 0].tolist() == [1, 2, 3]


@pytest.mark.parametrize("shared", [False, True])
def test_group_and_first_rewards(launch, caplog, shared):
    env = SceneVecEnv(launch("ticks", {"agents": [[5]], "bonus": 0.5, "grouped": True}, group_reward=shared))
    env.reset()
    episodes = [info["episode"] for _ in range(12) for info in env.step(np.zeros((1, 2)))[3] if info]
    assert [episode["r"] for episode in episodes] == [shared * n * length(n) for n in (1, 2, 3)]
    assert caplog.text.count("env.group_reward=false") == (not shared)


def test_alternating_groups_are_rejected(launch):
    scene = launch("ticks", {"agents": [[2, 0], [2, 0], [2, 1], [2, 1]]})
    with pytest.raises(SceneError, match=r"2 agents, but more have joined.*algo=sac"):
        scene.step(np.zeros((2, 2)))


def test_masked_actions_are_never_sent(launch, caplog):
    scene = launch("ticks", {"branches": [3, 2]})
    rewards = np.concatenate([scene.step(np.array([[2, 1]] * 3)).reward for _ in range(20)])
    assert set(rewards) == {0, 1, 2}
    assert not scene.player.restarts
    assert caplog.text.count("masked actions") == 1
