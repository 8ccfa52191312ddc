"""Models exported for Unity act as they did in training."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper
from sb3_control.wrappers.unity.behavior import ImageDecoder
from sb3_control.wrappers.unity.mlagents_shim import environment_module

from sb3_control import evaluate, export_policy, fit, load_policy
from sb3_control.agents.recurrent import PolicyInputWrapper
from sb3_control.policy import exporter
from sb3_control.policy.sb3_model import load_model
from sb3_control.wrappers import UnityScene
from tests.helpers import pendulum
from tests.players import make_player
from tests.players.academy import png
from tests.players.inference import play
from tests.unity.scenes import for_unity, ledger, scene, train


@pytest.mark.slow
def test_stochastic_policy_escapes(tmp_path):
    run = train(tmp_path, "aliased", "max_env_steps=4000")
    assert (ledger(tmp_path, "Wanderer")[-200:] > 0).mean() > 0.97
    model = for_unity(run)
    assert (play({"Wanderer": model}, 200, game="aliased")["Wanderer?team=0"] > 0).mean() > 0.97
    env = scene(tmp_path, "aliased")
    assert evaluate(load_policy(model), *env, episodes=1, deterministic=False).mean > 0.9
    assert evaluate(load_policy(model), *env, episodes=1).mean == 0
    fixed = for_unity(run, deterministic=True)
    assert not play({"Wanderer": fixed}, 20, game="aliased")["Wanderer?team=0"].any()
    for path in (model, fixed):  # Sentis 2.1.0 fails on a Concat of one branch.
        assert "Concat" not in {node.op_type for node in onnx.load(path).graph.node}


def sample_outputs(path, obs, count=4000, **more):
    onnxruntime.set_seed(0)
    session = onnxruntime.InferenceSession(path)
    feed = {name: np.float32([row] * count) for name, row in {"obs_0": obs, **more}.items()}
    return dict(zip((each.name for each in session.get_outputs()), session.run(None, feed), strict=True))


@pytest.mark.parametrize("settings", ["ppo", "trpo", "sac", "tqc", "ppo algo.use_sde=true"])
def test_continuous_distribution(tmp_path, settings):
    algo, *more = settings.split()
    run = fit(*pendulum(algo), *more, "episodes=1", run_dir=tmp_path / "run")
    obs, model = np.float32([0.6, 0.8, 1]), load_model(run.checked_config(), run.policy("best"))
    torch.manual_seed(0)
    if more:
        model.policy.reset_noise(4000)
    expected = model.predict(np.tile(obs, (4000, 1)))[0]
    actions = sample_outputs(for_unity(run), obs)["continuous_actions"]
    quantiles = [0.1, 0.3, 0.5, 0.7, 0.9]
    np.testing.assert_allclose(np.quantile(actions, quantiles), np.quantile(expected, quantiles), atol=0.15)
    assert actions.std() > 0.1


def test_hybrid_distribution(tmp_path):
    run = train(tmp_path, "hybrid", "max_env_steps=300", "optim.rollout_size=64", "algo.batch_size=32")
    obs, allowed = np.float32([1, 0, 0, 0.5]), [1, 0, 1, 1]
    outputs = sample_outputs(for_unity(run), obs, action_masks=allowed)
    torch.manual_seed(0)
    expected = load_policy(run).predict(np.tile(obs, (4000, 1)), action_masks=[allowed] * 4000)[0]
    actions = np.hstack([outputs["continuous_actions"], outputs["discrete_actions"]])
    np.testing.assert_allclose(actions.mean(axis=0), expected.mean(axis=0), atol=0.06)
    np.testing.assert_allclose(actions.std(axis=0), expected.std(axis=0), atol=0.04)
    assert set(actions[:, 1]) == {0, 2}


@pytest.mark.parametrize("package", ["2.3.0", "3.0.0-exp.1", "3.0.0", "4.0.0", "4.1.0"])
def test_float_images_keep_their_axes(tmp_path, package):
    seen = []
    for floats in (False, True):
        player = make_player(tmp_path, "academy", game="small_camera", package=package, floats=floats)
        with UnityScene(player) as unity:
            seen.append(unity.reset(0))
    np.testing.assert_array_equal(*seen)


def test_stacked_grid_lacks_a_frame():
    environment_module()
    from mlagents_envs.communicator_objects.observation_pb2 import ObservationProto

    blank, lit = (png(bytes([value] * 12), 2, 2) for value in (0, 255))
    mapping = [0, 1, 2, 3, -1, -1, 4, 5, 6, 7, -1, -1]
    sensor = ObservationProto(
        shape=[8, 2, 2],
        compression_type=1,
        compressed_data=blank + lit + lit,
        compressed_channel_mapping=mapping,
    )
    assert ImageDecoder(sensor, (3, 0, 0)).decode(sensor).mean(axis=(1, 2)).tolist() == [0] * 4 + [1] * 4


def test_memory_starts_as_in_unity(tmp_path, monkeypatch):
    run = train(tmp_path, "memory", "net.memory=8", "max_env_steps=300", "optim.rollout_size=128")
    starts, real = [], PolicyInputWrapper.step_wait

    def ending(self):
        self.venv.training = False
        result = real(self)
        starts.extend(self.memory[result[2]])
        return result

    monkeypatch.setattr(PolicyInputWrapper, "step_wait", ending)
    env = [*scene(tmp_path, "memory"), "algo.learning_rate=1e-12", "max_env_steps=400"]
    later = train(tmp_path, "memory", f"init_from={run.path}", *env, name="later")
    leftover = sample_outputs(for_unity(later), [0, 0], 1, action_masks=[1, 1], recurrent_in=[[0] * 8])[
        "recurrent_out"
    ]
    kinds = [[np.allclose(start, each, atol=1e-5) for each in (0, leftover.ravel())] for start in starts]
    assert all(map(any, kinds))
    assert np.any(kinds, axis=0).all()


def test_images_are_probed_in_batches(tmp_path, monkeypatch):
    monkeypatch.setattr(exporter, "BATCH_VALUES", 1000)
    run = train(tmp_path, "small_camera", "max_env_steps=1", "optim.rollout_size=32", "algo.batch_size=32")
    sizes = [len(batch) for batch in exporter.random_observations(load_policy(run), None)]
    assert sizes == [10] * 100
    assert export_policy(run, tmp_path / "model.onnx", format="mlagents").error == 0


def version_2_model(path):
    """Write a model with the vector input first, whose output logits favor the image's lit corner."""
    weights = np.zeros((36, 4), np.float32)
    weights[[0, 2, 9, 11], range(4)] = 30
    constants = {"weights": weights, "rows": np.array([-1, 36]), "size": np.float32([4])}
    nodes = [
        helper.make_node("Reshape", ["visual_observation_0", "rows"], ["flat"]),
        helper.make_node("MatMul", ["flat", "weights"], ["logits"]),
        helper.make_node("Slice", ["action_masks"], ["mask"], starts=[0], ends=[4], axes=[1]),
        helper.make_node("Mul", ["logits", "mask"], ["discrete_actions"]),
        helper.make_node("Identity", ["size"], ["discrete_action_output_shape"]),
    ]
    inputs = {"vector_observation": [2], "visual_observation_0": [3, 4, 3], "action_masks": [4]}
    graph = helper.make_graph(
        nodes,
        "version 2",
        [
            helper.make_tensor_value_info(name, TensorProto.FLOAT, ["n", *dims])
            for name, dims in inputs.items()
        ],
        [helper.make_tensor_value_info(node.output[0], TensorProto.FLOAT, None) for node in nodes[-2:]],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 9)], ir_version=4), path)
    return path


@pytest.mark.parametrize("deterministic", [False, True])
def test_version_2_model_plays(tmp_path, deterministic):
    policy = load_policy(version_2_model(tmp_path / "old.onnx"))
    played = evaluate(policy, *scene(tmp_path, "small_camera"), deterministic=deterministic)
    assert played.mean == pytest.approx(0.5, abs=0.06)  # It is asked for that corner half of the time.
