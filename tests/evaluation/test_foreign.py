"""Policies that other code saved: course actors and SB3's zips."""

import base64
import collections
import copy
import json
import pickle
import zipfile

import gymnasium
import numpy as np
import pytest
import sb3_contrib
import stable_baselines3 as sb3
import torch
from gymnasium.spaces import Box, Dict, Discrete
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize
from torch import nn

from sb3_control import UserError, evaluate, export_policy, fit, load_policy
from sb3_control.config.commands import PolicyFile
from sb3_control.policy.load_course_actor import load_actor
from tests import tasks
from tests.helpers import command, printed, words

STEPS = {"relu": torch.relu, "tanh": torch.tanh, "first_half": lambda values: values.chunk(2, 1)[0]}


def actor(defined, runs):
    """Return an actor's weights, observations, and its actions for them.

    :param defined: layers in the order of their definition, as NAME:IN>OUT or NAME:WIDTH
    :param runs: the layers and activations that ``forward`` calls
    """
    torch.manual_seed(0)
    layers = {}
    for name, _, sizes in (entry.partition(":") for entry in defined.split()):
        kind = nn.Linear if ">" in sizes else nn.LayerNorm if name.startswith("ln") else nn.BatchNorm1d
        layers[name] = kind(*map(int, sizes.split(">")))
        if kind is nn.LayerNorm:
            nn.init.uniform_(layers[name].weight, 0.5, 2)

    def forward(values):
        for name in runs.split():
            values = (layers | STEPS)[name](values)
        return values

    first = layers[runs.split()[0]]
    obs = 3 * torch.randn(64, first.weight.shape[-1])
    for _ in range(5):
        forward(obs)
    for layer in layers.values():
        layer.eval()
    weights = {
        f"{name}.{key}": value for name, layer in layers.items() for key, value in layer.state_dict().items()
    }
    return weights, obs.numpy(), forward(obs).detach().clamp(-1, 1).numpy()


USUAL = "fc1:33>24 fc2:24>16 fc3:16>4", "fc1 relu fc2 relu fc3 tanh"


@pytest.mark.parametrize(
    ("defined", "runs"),
    [
        USUAL,
        ("out:16>4 b:24>16 bn:24 a:33>24", "a bn relu b relu out tanh"),
        ("fc1:33>24 fc2:24>4 bn:24", "fc1 relu bn fc2 tanh"),
        ("bn0:33 fc1:33>16 bn1:16 fc2:16>16 bn2:16 fc3:16>4", "bn0 fc1 bn1 relu fc2 bn2 relu fc3 tanh"),
        ("fc1:33>16 fc2:16>16 fc3:16>4 bn1:16 bn2:16", "fc1 bn1 relu fc2 relu fc3 tanh"),
        ("fc1:33>24 bn1:24 spare:24>7 fc2:24>4", "fc1 relu fc2 tanh"),
        ("h.10:8>8 h.2:8>8 h.0:129>8 out:8>20", "h.0 relu h.2 relu h.10 relu out tanh"),
        ("n.0:33>8 n.3:8>8 n.4:8 n.6:8>4", "n.0 relu n.3 n.4 relu n.6 tanh"),
        ("fc1:33>8 ln1:8 mu:8>4 log_std:8>4 v:8>1", "fc1 ln1 relu mu tanh"),
        ("fc1:129>8 fc2:8>40", "fc1 relu fc2 first_half tanh"),
        ("fc1:3>8 fc2:8>1", "fc1 relu fc2 tanh"),
    ],
)
def test_actor_layers_are_inferred(defined, runs, tmp_path):
    weights, obs, actions = actor(defined, runs)
    torch.save(weights, tmp_path / "checkpoint_actor.pth")
    policy = load_actor(tmp_path / "checkpoint_actor.pth", PolicyFile())
    layers, usual = next(iter(policy.candidates.items()))
    assert layers == runs.replace(" ", ",")
    assert usual()(obs) == pytest.approx(actions, abs=1e-6)


def test_unknown_env_requires_layers(tmp_path):
    weights, obs, _ = actor("fc1:3>8 fc2:8>1", "fc1 relu fc2 tanh")
    torch.save(weights, tmp_path / "actor.pth")
    with pytest.raises(UserError, match=r"no env to try them on.*layers=fc1,relu,fc2,tanh"):
        load_policy(tmp_path / "actor.pth")(obs)
    with pytest.raises(UserError, match="layers="):
        export_policy(tmp_path / "actor.pth", tmp_path / "actor.onnx")
    assert evaluate(load_policy(tmp_path / "actor.pth"), "env=pendulum", episodes=1).mean < 0


def public_actor(folder, name):
    arrays, kinds = np.load(folder / f"reacher/policies/{name}.npz"), {"W": "weight", "b": "bias"}
    return {f"fc{int(key[1]) + 1}.{kinds[key[0]]}": torch.tensor(arrays[key]) for key in arrays}


@pytest.mark.slow
def test_trial_infers_activation_and_unused_norm(reference_data, tmp_path, capsys):
    torch.save(public_actor(reference_data, "alessiodm_ppo"), tmp_path / "tanh.pth")
    assert evaluate(load_policy(tmp_path / "tanh.pth"), "env=reacher20", episodes=1).mean > 30
    assert "layers=fc1,tanh,fc2,tanh" in capsys.readouterr().out
    weights = public_actor(reference_data, "1jsingh_ddpg")
    unused = nn.BatchNorm1d(len(weights["fc1.bias"]))
    nn.init.uniform_(unused.weight)
    weights |= {f"bn1.{key}": value for key, value in unused.state_dict().items() if "tracked" not in key}
    torch.save(weights, tmp_path / "unused.pth")
    assert evaluate(load_policy(tmp_path / "unused.pth"), "env=reacher20", episodes=1).mean > 30


def test_mlagents_checkpoints_point_to_onnx(tmp_path):
    torch.save({"Policy": {"network_body.fc.weight": torch.zeros(4, 33)}}, tmp_path / "checkpoint.pt")
    (tmp_path / "Ball.nn").write_bytes(bytes([16, *bytes(40)]))
    for name in ("checkpoint.pt", "Ball.nn"):
        with pytest.raises(UserError, match=r"\.onnx"):
            load_policy(tmp_path / name)
    with pytest.raises(UserError, match="not that of ML-Agents"):
        fit(f"init_from={tmp_path / 'checkpoint.pt'}", "env=pendulum", run_dir=tmp_path / "run")


@pytest.mark.parametrize(
    ("defined", "runs"),
    [
        ("first:33>8 left:8>8 right:8>8 last:8>4", "first relu right relu left relu last tanh"),
        ("fc1:33>8 fc2:8>4 extra:8>8", "fc1 relu fc2 tanh"),
        ("fc1:33>8 fc2:8>4 fc3:8>8", "fc1 relu fc2 tanh"),
        ("a.fc1:33>8 a.fc2:8>4 b.fc1:33>8 b.fc2:8>4", "b.fc1 relu b.fc2 tanh"),
        ("fc1:33>8 fc2:8>8 fc3:8>4 norm:8", "fc1 relu fc2 norm relu fc3 tanh"),
        ("fcs1:33>8 fc2:12>8 fc3:8>1", "fcs1 tanh"),
    ],
)
def test_ambiguous_actor_requires_layers(defined, runs, tmp_path):
    weights, obs, actions = actor(defined, runs)
    torch.save(weights, tmp_path / "actor.pt")
    with pytest.raises(UserError, match=r"does not show .* layers="):
        load_policy(tmp_path / "actor.pt")
    assert load_policy(tmp_path / "actor.pt", layers=runs.split())(obs) == pytest.approx(actions, abs=1e-6)


def test_actor_in_legacy_cuda_checkpoint(tmp_path, monkeypatch):
    weights, obs, actions = actor(*USUAL)
    critic = actor("fc1:33>24 fc2:24>4", "fc1 fc2")[0]
    saved = {
        "critic": critic,
        "actor_target": {name: weight + 1 for name, weight in weights.items()},
        "actor_local": {f"module.{name}": weight.double() for name, weight in weights.items()},
        "optimizer": {"state": {0: {"exp_avg": torch.zeros(24, 33)}}},
        "scores": [np.float64(3), np.arange(3.0), collections.deque([1.5])],
    }
    with monkeypatch.context() as patch:
        patch.setattr(torch.serialization, "location_tag", lambda _: "cuda:0")
        torch.save(saved, tmp_path / "D4PG.agent", _use_new_zipfile_serialization=False)
    assert load_policy(tmp_path / "D4PG.agent")(obs) == pytest.approx(actions, abs=1e-6)


def test_public_actor_solves_and_exports(reference_data, tmp_path, capsys):
    path, out = tmp_path / "checkpoint_actor.pth", tmp_path / "actor.onnx"
    torch.save(public_actor(reference_data, "1jsingh_ddpg"), path)
    command(f"policy={path}", f"out={out}", module="sb3_control.export")
    assumed = words(printed(capsys.readouterr().out, "Taking ").partition(". ")[0])
    command(f"policy={path}", *assumed, "env=reacher20", "episodes=1", module="sb3_control.enjoy")
    mean = float(printed(capsys.readouterr().out, "Mean ").split()[0])
    assert mean > 30
    assert evaluate(load_policy(out), episodes=1).mean == pytest.approx(mean, abs=1)
    command(f"policy={out}", f"out={tmp_path / 'again.onnx'}", module="sb3_control.export")
    assert np.array_equal(load_policy(tmp_path / "again.onnx")(np.ones(33)), load_policy(out)(np.ones(33)))


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_bad_files_run_no_code(tmp_path, trained):
    path, marker = tmp_path / "actor.pth", tmp_path / "marker"
    for saved, message in (
        (Trap(marker), "holds code"),
        (nn.Linear(33, 4), "state_dict"),
        ({"a": 1}, "no linear"),
    ):
        torch.save(saved, path)
        with pytest.raises(UserError, match=message):
            load_policy(path, trust=True)
    torch.save(actor(*USUAL)[0], path)
    for options, message in (
        ({"layers": "fc1,rellu"}, "Did you mean relu"),
        ({"layers": "fc1,fc3"}, "fc3 takes 16 values, but gets 24"),
        ({"layers": "tanh"}, "names no linear layer"),
        ({"normalizer": "a.pkl"}, "is for an SB3 zip"),
    ):
        with pytest.raises(UserError, match=message):
            load_policy(path, **options)
    for content in (path.read_bytes()[:900], b"version https://git-lfs", b""):
        path.write_bytes(content)
        with pytest.raises(UserError, match="damaged"):
            load_policy(path)
    with pytest.raises(UserError, match="run_dir="):
        load_policy(trained().path / "checkpoints/best.pt")
    with zipfile.ZipFile(tmp_path / "model.zip", "w") as archive:
        trap = {":serialized:": base64.b64encode(pickle.dumps(Trap(marker))).decode()}
        archive.writestr("data", json.dumps({"policy_class": trap}))
    with pytest.raises(UserError, match="trust=true"):
        load_policy(tmp_path / "model.zip")
    with pytest.raises(UserError, match="not a Stable-Baselines3 model"):
        load_policy(tmp_path / "model.zip", trust=True)
    assert not marker.exists()


class Goals(tasks.Toy):
    def __init__(self):
        self.observation_space = Dict(place=Box(5, 9, (2, 2)), goal=Box(-1, 1, (2,)), gear=Discrete(3))
        self.action_space = Box(-2, 3, (2,))


def saved_model(folder, algorithm, env_id, policy="MlpPolicy", keys=None, **arguments):
    env = VecNormalize(make_vec_env(env_id, seed=0), clip_obs=1.5, norm_obs_keys=keys)
    model = algorithm(policy, env, policy_kwargs={"net_arch": [8]}, seed=0, **arguments).learn(20)
    model.save(folder / "model.zip")
    env.save(folder / "vecnormalize.pkl")
    return model, env


@pytest.mark.parametrize(
    ("algorithm", "env_id", "arguments"),
    [
        (sb3.SAC, Goals, {"policy": "MultiInputPolicy", "keys": ["place"], "buffer_size": 50}),
        (sb3.A2C, "Pendulum-v1", {"use_sde": True}),
        (sb3.DQN, "CartPole-v1", {"buffer_size": 50}),
    ],
)
def test_zip_exports_with_its_normalizer(algorithm, env_id, arguments, tmp_path):
    model, env = saved_model(tmp_path, algorithm, env_id, **arguments)
    out = tmp_path / "model.onnx"
    command(f"policy={tmp_path / 'model.zip'}", "trust=true", f"out={out}", module="sb3_control.export")
    space = gymnasium.vector.utils.batch_space(env.observation_space, 50)
    space.seed(0)
    obs = space.sample()
    expected = model.predict(env.normalize_obs(obs), deterministic=True)[0]
    for policy in (load_policy(tmp_path / "model.zip", trust=True), load_policy(out)):
        assert policy(obs) == pytest.approx(expected, abs=1e-5)


def test_normalizer_is_never_guessed(tmp_path):
    model, env = saved_model(tmp_path, sb3.A2C, "Pendulum-v1")
    obs, path = np.array([0.5, 0.5, 3.0]), tmp_path / "model.zip"
    raw, normalized = (model.predict(seen, deterministic=True)[0] for seen in (obs, env.normalize_obs(obs)))
    (tmp_path / "Pendulum-v1").mkdir()
    moved = (tmp_path / "vecnormalize.pkl").rename(tmp_path / "Pendulum-v1/vecnormalize.pkl")  # as in the Zoo
    assert load_policy(path, trust=True)(obs) == normalized != raw
    assert load_policy(path, trust=True, normalizer="none")(obs) == raw
    moved.rename(tmp_path / "a.pkl")
    env.save(tmp_path / "b.pkl")
    with pytest.raises(UserError, match=r"Several files .* normalizer=FILE"):
        load_policy(path, trust=True)
    assert load_policy(path, trust=True, normalizer=tmp_path / "b.pkl")(obs) == normalized
    (tmp_path / "alone").mkdir()
    with pytest.raises(UserError, match="was trained with VecNormalize"):
        load_policy(path.rename(tmp_path / "alone/model.zip"), trust=True)
    plain = sb3.A2C("MlpPolicy", "Pendulum-v1").learn(5)
    plain.save(path)
    assert load_policy(path, trust=True)(obs) == plain.predict(obs, deterministic=True)[0]


def test_gym_zip_loads_without_gym(tmp_path):
    model = sb3.TD3("MlpPolicy", "Pendulum-v1", buffer_size=9, policy_kwargs={"net_arch": [8]})
    model.save(tmp_path / "new.zip")
    with zipfile.ZipFile(tmp_path / "new.zip") as new, zipfile.ZipFile(tmp_path / "old.zip", "w") as old:
        data = json.loads(new.read("data"))
        for key in ("observation_space", "action_space"):
            pickled = pickle.dumps(getattr(model, key), 2).replace(b"gymnasium.", b"gym.")
            data[key][":serialized:"] = base64.b64encode(pickled).decode()
        data["lr_schedule"][":serialized:"] = "bytecode of another Python"
        old.writestr("data", json.dumps(data))
        old.writestr("policy.pth", new.read("policy.pth"))
    obs = np.ones(3, np.float32)
    assert load_policy(tmp_path / "old.zip", trust=True)(obs) == model.predict(obs)[0]


def test_dict_keys_match_by_name():
    class Listed(tasks.Broken):
        def __init__(self, *names):
            values = {"a": np.float32([1]), "b": np.float32([-1, 0.5])}
            space = Dict([(name, Box(-1, 1, values[name].shape)) for name in names])
            super().__init__((values, {}), observation_space=space)

        def step(self, action):
            return self.first[0], float(action[0]), True, False, {}

    model = sb3.A2C("MultiInputPolicy", Listed("a", "b"), seed=0)
    expected = model.predict(Listed("a", "b").first[0], deterministic=True)[0][0]
    assert evaluate(model, env=lambda: Listed("b", "a"), episodes=1).mean == pytest.approx(expected)


@pytest.mark.parametrize("algorithm", [sb3.SAC, sb3.TD3])
def test_zip_ignores_unrelated_normalizer(algorithm, tmp_path):
    saved_model(tmp_path, sb3.A2C, "Pendulum-v1")
    model = algorithm("MlpPolicy", "Pendulum-v1", buffer_size=99, policy_kwargs={"net_arch": [8]}, seed=0)
    model.learn(30).save(tmp_path / "model.zip")
    obs = np.float32([0.5, 0.5, 3])
    assert load_policy(tmp_path / "model.zip", trust=True)(obs) == model.predict(obs, deterministic=True)[0]


class Ledger(gymnasium.Env):
    """Env with the same observations in every episode, whose reward is a weighted sum of the action."""

    action_space = Box(-2, 3, (2,))

    def __init__(self, space):
        self.observation_space = copy.deepcopy(space)

    def reset(self, *, seed=None, options=None):
        self.age = 0
        self.observation_space.seed(1)
        return self.observation_space.sample(), {}

    def step(self, action):
        self.age += 1
        return self.observation_space.sample(), float(action @ [1, self.age]), self.age == 6, False, {}


@pytest.mark.parametrize("normalized", ["not", "beneath", "above"])
@pytest.mark.parametrize("space", [Box(1, 5, (2, 3)), Dict(b=Box(1, 5, (2,)), a=Box(-9, 0, (2, 2)))], ids=str)
def test_stacked_frames_match_sb3(space, normalized, tmp_path):
    env = make_vec_env(lambda: Ledger(space))
    env = VecFrameStack(VecNormalize(env, norm_reward=False) if normalized == "beneath" else env, 3)
    env = VecNormalize(env, norm_reward=False) if normalized == "above" else env
    model = sb3.A2C("MlpPolicy" if space.shape else "MultiInputPolicy", env, seed=0).learn(40)
    nn.init.normal_(model.policy.action_net.weight, std=0.1)
    model.save(tmp_path / "model.zip")
    if normalizer := model.get_vec_normalize_env():
        normalizer.training = False
        normalizer.save(tmp_path / "vecnormalize.pkl")
    expected = evaluate_policy(model, env, 1)[0]
    policy = load_policy(tmp_path / "model.zip", trust=True)
    played = evaluate(policy, "env.frame_stack=3", env=lambda: Ledger(space), episodes=1)
    assert played.mean == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("algorithm", "env_id"), [(sb3_contrib.ARS, "Pendulum-v1"), (sb3_contrib.QRDQN, "CartPole-v1")]
)
def test_contrib_zips_play_and_export(algorithm, env_id, tmp_path):
    model = algorithm(
        "MlpPolicy", env_id, seed=0, **({"zero_policy": False} if env_id[0] == "P" else {"buffer_size": 9})
    )
    model.save(tmp_path / "model.zip")
    obs = np.random.default_rng(0).normal(size=(20, *model.observation_space.shape)).astype(np.float32)
    out = export_policy(tmp_path / "model.zip", tmp_path / "model.onnx", trust=True).path
    for policy in (load_policy(tmp_path / "model.zip", trust=True), load_policy(out)):
        assert policy(obs) == pytest.approx(model.predict(obs, deterministic=True)[0], abs=1e-5)
    if algorithm is sb3_contrib.QRDQN:
        assert (
            export_policy(
                tmp_path / "model.zip", tmp_path / "unity.onnx", trust=True, format="mlagents"
            ).error
            == 0
        )
