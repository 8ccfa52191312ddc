"""Exports for Unity, checked against the rules of ML-Agents' loader, and models of ``mlagents-learn``."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx import TensorProto, helper

from sb3_control import evaluate, export, load_policy
from sb3_control.errors import UserError
from sb3_control.runs.storage import save_state
from tests.evaluation.test_foreign import USUAL, actor, saved_model
from tests.helpers import ALGOS, ROOT, in_player, pendulum, tiny, train_run

IN_EVERY_RUNTIME = """Gemm MatMul Add Sub Mul Div Pow Sqrt Exp Neg Min Max Clip Concat Slice Transpose Gather
Squeeze Unsqueeze Reshape Cast Identity ReduceMean BatchNormalization Relu LeakyRelu Elu Sigmoid Tanh
ArgMax Flatten RandomNormalLike Multinomial Softmax Less ReduceSum"""


def for_unity(source, folder, *more):
    export.main([f"policy={source}", f"out={folder / 'unity.onnx'}", "format=mlagents", *more])
    return folder / "unity.onnx"


def shape(value):
    return [(dim.dim_param and "batch") or dim.dim_value for dim in value.type.tensor_type.shape.dim]


def as_unity_runs(path, sensors, size, obs, allowed=None):
    """Check every rule, and return the actions. ``size`` is a count, or a list of branches."""
    model = onnx.load(path)
    onnx.checker.check_model(model, full_check=True)
    graph, kind = model.graph, "continuous" if allowed is None else "discrete"
    assert [(each.domain, each.version) for each in model.opset_import] == [("", 9)]
    assert {node.op_type for node in graph.node} <= set(IN_EVERY_RUNTIME.split())
    assert all(len(node.input) == 1 for node in graph.node if node.op_type == "Clip")
    feed = dict(
        zip(
            sensors,
            np.split(obs, np.cumsum([np.prod(s) for s in sensors.values()])[:-1], axis=1),
            strict=True,
        )
    )
    feed = {name: values.reshape(-1, *sensors[name]) for name, values in feed.items()}
    feed |= {} if allowed is None else {"action_masks": allowed.astype(np.float32)}
    assert {each.name: shape(each) for each in graph.input} == {
        name: ["batch", *values.shape[1:]] for name, values in feed.items()
    }
    assert {each.type.tensor_type.elem_type for each in graph.input} == {TensorProto.FLOAT}
    version = 2 if "vector_observation" in sensors else 3
    constants = {"version_number": [version], "memory_size": [0], f"{kind}_action_output_shape": [size]}
    actions = [f"{kind}_actions", f"deterministic_{kind}_actions"]
    assert {each.name for each in graph.output} == {*constants, *actions}
    assert [shape(each) for each in graph.output if each.name in actions] == [
        ["batch", np.size(size) if allowed is not None else size]
    ] * 2
    weights = {weight.name: onnx.numpy_helper.to_array(weight) for weight in graph.initializer}
    stored = {node.output[0]: weights.get(node.input[0]) for node in graph.node if node.op_type == "Identity"}
    session = onnxruntime.InferenceSession(path)
    on_zeros = session.run(list(constants), {name: 0 * values[:1] for name, values in feed.items()})
    for (name, value), computed in zip(constants.items(), on_zeros, strict=True):
        assert computed.tolist() == stored[name].tolist() == value
        assert computed.dtype == np.float32
    usual, deterministic = session.run(actions, feed)
    samples = bool({"RandomNormalLike", "Multinomial"} & {node.op_type for node in graph.node})
    has_choice = allowed is None or (allowed.sum(axis=1) > len(size)).any()
    assert np.array_equal(usual, deterministic) != (samples and has_choice)
    assert usual.dtype == deterministic.dtype == (np.float32 if allowed is None else np.int64)
    # Sentis 2.1.0 makes an Identity of such a Concat, merges equal nodes, and then misses an output.
    assert all(len(node.input) > 1 for node in graph.node if node.op_type == "Concat")
    last = [(n.op_type, *n.input, str(n.attribute)) for n in graph.node if n.output[0] in actions]
    assert len(set(last)) == 2
    return deterministic


def probes(size):
    return np.random.default_rng(3).normal(0, 5, (200, size)).astype(np.float32)


def check_continuous(source, path, sensors, size=4, **options):
    obs = probes(sum(np.prod(each) for each in sensors.values()))
    np.testing.assert_allclose(
        as_unity_runs(path, sensors, size, obs), load_policy(source, **options)(obs), atol=1e-4
    )


@pytest.mark.parametrize("algo", ALGOS)
def test_every_algorithm_exports_for_unity(trained, tmp_path, algo):
    run = trained(algo)
    check_continuous(run, for_unity(run.path, tmp_path), {"obs_0": (33,)})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algo", "options"),
    [
        ("trpo", ["net.norm=layer", "net.activation=silu"]),
        ("ppo", ["algo.use_sde=true", "+algo.policy_kwargs.squash_output=true", "net.activation=leaky_relu"]),
        ("sac", ["algo.use_sde=true", "net.norm=batch"]),
        ("td3", ["net.activation=gelu"]),
    ],
)
def test_network_options_export_for_unity(tmp_path, algo, options):
    settings = [*pendulum(algo), *options, "episodes=1"]
    run = train_run(tmp_path / "run", *settings)
    check_continuous(
        run, for_unity(run.path, tmp_path, "sensors=[2,[1,1]]"), {"obs_0": (2,), "obs_1": (1, 1)}, 1
    )


def test_other_sources_export_for_unity(tmp_path):
    from stable_baselines3 import A2C

    old = ROOT / "tests/fixtures/run_format_1"
    check_continuous(old, for_unity(old, tmp_path), {"obs_0": (33,)})
    torch.save(actor(*USUAL)[0], course := tmp_path / "actor.pth")
    check_continuous(course, for_unity(course, tmp_path), {"obs_0": (33,)})
    saved_model(tmp_path, A2C, "Pendulum-v1")
    check_continuous(
        tmp_path / "model.zip",
        for_unity(tmp_path / "model.zip", tmp_path, "trust=true"),
        {"obs_0": (3,)},
        1,
        trust=True,
    )


def test_inputs_follow_stored_sensors(tmp_path, capsys):
    settings = in_player(tmp_path, "a2c")
    run = train_run(tmp_path / "run", *settings, "episodes=2", "net.attention=0")
    check_continuous(run, for_unity(run.path, tmp_path), {"obs_0": (2,), "obs_1": (2, 2)}, 2)
    assert "sensors of 2, 2x2 values, and 2 continuous" in capsys.readouterr().out
    saved = run.policy("best")
    del saved["layout"]
    saved |= {"observation_size": 6, "action_low": -np.ones(2, "f"), "action_high": np.ones(2, "f")}
    save_state(run.policy_path("best"), saved)
    check_continuous(run, for_unity(run.path, tmp_path), {"vector_observation": (6,)}, 2)
    assert evaluate(load_policy(tmp_path / "unity.onnx"), *settings[-2:], episodes=1).scores == [23 / 3]


def test_exports_respect_action_masks(tmp_path, caplog):
    settings = in_player(tmp_path, "ppo", branches=[3, 2])
    run, obs = train_run(tmp_path / "run", *settings, "episodes=2"), probes(6)
    wanted = np.random.default_rng(0).integers([3, 2], size=(len(obs), 2))
    only = np.hstack([np.eye(3)[wanted[:, 0]], np.eye(2)[wanted[:, 1]]])
    path = for_unity(run.path, tmp_path)
    assert np.array_equal(as_unity_runs(path, {"obs_0": (2,), "obs_1": (2, 2)}, [3, 2], obs, only), wanted)
    for name in ("plain.onnx", "plain.zip"):
        export.main([f"run_dir={run.path}", f"out={tmp_path / name}"])
    for source in (run, path, tmp_path / "plain.onnx", tmp_path / "plain.zip"):
        policy = load_policy(source, trust=True)
        assert np.array_equal(policy.predict(obs, action_masks=only)[0], wanted)
        assert np.array_equal(policy(obs), load_policy(run)(obs))
    assert evaluate(load_policy(path), *settings[-2:], episodes=2).scores
    assert "masked" not in caplog.text


def test_buffer_sensor_layout_follows_engine(tmp_path):
    """Barracuda lays the values of N entities with F features out as F rows of N, and transposes those."""
    run = train_run(tmp_path / "run", *in_player(tmp_path, "a2c", package="2.3.0-exp.3"), "episodes=1")
    obs = probes(6)
    filled = np.hstack([obs[:, :2], obs[:, 2:].reshape(-1, 2, 2).swapaxes(1, 2).reshape(-1, 4)])
    sensors, expected = {"obs_0": (2,), "obs_1": (2, 2)}, load_policy(run)(obs)
    path = for_unity(run.path, tmp_path)
    np.testing.assert_allclose(as_unity_runs(path, sensors, 2, filled), expected, atol=1e-5)
    np.testing.assert_allclose(load_policy(path)(obs), expected, atol=1e-5)
    check_continuous(run, for_unity(run.path, tmp_path, "engine=sentis"), sensors, 2)


def test_gymnasium_discrete_actions_get_masks(tmp_path):
    run = train_run(tmp_path / "run", *tiny("a2c"), "env=CartPole-v1", "env.goal_size=null", "episodes=1")
    path, obs = for_unity(run.path, tmp_path), probes(4)
    actions = as_unity_runs(path, {"obs_0": (4,)}, [2], obs, np.ones((len(obs), 2)))
    assert np.array_equal(actions[:, 0], load_policy(run)(obs))


@pytest.mark.parametrize(
    ("option", "more", "message"),
    [
        ("env.frame_stack=3", [], "Stacked Vectors to 3"),
        ("seed=1", ["sensors=[18,[3,5]]"], "engine=barracuda"),
        ("seed=1", ["sensors=[30,2]"], "hold 32 values.*takes 33"),
    ],
)
def test_unsupported_inputs_are_refused(tmp_path, option, more, message):
    run = train_run(tmp_path / "run", *tiny("a2c"), option, "episodes=1")
    with pytest.raises(UserError, match=message):
        for_unity(run.path, tmp_path, *more)
    assert not (tmp_path / "unity.onnx").exists()


def trainers_model(path, discrete=False, more_inputs=(), orphan=False):
    """Write a model with ``mlagents-learn``'s names. It repeats its cue, or takes the last allowed action."""
    inputs = {"obs_1": [2, 2], "obs_0": [2], **dict(more_inputs)} | (
        {"action_masks": [5]} if discrete else {}
    )
    weights = {
        "rows": np.array([-1, 4]),
        "rank": np.arange(1, 6, dtype="f"),
        "sizes": np.array([[3, 2]], "f"),
    }
    if discrete:
        nodes = [
            helper.make_node("Mul", ["action_masks", "rank"], ["ranks"]),
            helper.make_node("Split", ["ranks"], ["a", "b"], axis=1, split=[3, 2]),
            *(helper.make_node("ArgMax", [name], [name * 2], axis=1) for name in "ab"),
            helper.make_node("Concat", ["aa", "bb"], ["discrete_actions"], axis=1),
            helper.make_node("Identity", ["sizes"], ["discrete_action_output_shape"]),
        ]
        outputs = {"discrete_actions": TensorProto.INT64, "discrete_action_output_shape": TensorProto.FLOAT}
    else:
        nodes = [
            helper.make_node("Reshape", ["obs_1", "rows"], ["flat"]),
            helper.make_node(
                "Slice", ["flat"], ["deterministic_continuous_actions"], starts=[2], ends=[4], axes=[1]
            ),
            helper.make_node("Neg", ["obs_0"], ["continuous_actions"]),
        ]
        outputs = dict.fromkeys(["continuous_actions", "deterministic_continuous_actions"], TensorProto.FLOAT)
    outputs |= {"memory_size": TensorProto.FLOAT} if orphan else {}
    graph = helper.make_graph(
        nodes,
        "trainer",
        [
            helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", *dims])
            for name, dims in inputs.items()
        ],
        [helper.make_tensor_value_info(name, kind, None) for name, kind in outputs.items()],
        [onnx.numpy_helper.from_array(value, name) for name, value in weights.items()],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 9)], ir_version=4), path)
    return path


def test_trainer_models_play_with_masks(tmp_path, caplog):
    policy, obs = load_policy(trainers_model(tmp_path / "a.onnx", orphan=True)), probes(6)
    assert np.array_equal(policy(obs), obs[:, 4:])
    assert np.array_equal(policy.predict(obs)[0], -obs[:, :2])
    policy = load_policy(trainers_model(tmp_path / "b.onnx", discrete=True))
    played = evaluate(policy, *in_player(tmp_path, "ppo", branches=[3, 2])[-2:], episodes=60)
    assert played.mean == pytest.approx(5, abs=0.7)
    assert "masked" not in caplog.text
    with pytest.raises(UserError, match="gives actions of MultiDiscrete"):
        evaluate(policy, *in_player(tmp_path, "ppo", branches=[2, 3])[-2:])


def test_older_input_format_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"ML-Agents 1\.0 and later"):
        load_policy(trainers_model(tmp_path / "a.onnx", more_inputs={"epsilon": [2]}))
