"""Starting from checkpoints of ``mlagents-learn`` and from those that ``learn`` keeps, and ``--set``."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn import functional

from sb3_control import fit, load_policy, open_run
from sb3_control.errors import UserError
from sb3_control.runs.storage import load_state
from sb3_control.trainer_file.hints import reword
from tests.helpers import QUIET
from tests.trainer_file.helpers import for_all, scalars, trainer
from tests.unity.scenes import scene

pytestmark = pytest.mark.slow

SENSORS, LAYERS = "network_body.processors.", "network_body._body_endoder.seq_layers."
MEAN, BRANCH = "action_model._continuous_distribution.mu", "action_model._discrete_distribution.branches.0"
STEP = 10**9


def write_checkpoint(folder, extra=()):
    """Write a checkpoint for the camera of ``Steerer``, which precedes its vector, with ML-Agents' names."""
    torch.manual_seed(0)
    shapes = {f"{SENSORS}0.conv_layers.0": (16, 3, 8, 8), f"{SENSORS}0.conv_layers.2": (32, 16, 4, 4)}
    shapes |= {f"{SENSORS}0.dense.0": (8, 288), f"{LAYERS}0": (8, 10), f"{LAYERS}2": (8, 8), MEAN: (1, 8)}
    policy = {}
    for name, shape in shapes.items():
        policy[f"{name}.weight"] = 2 * torch.randn(shape) / np.prod(shape[1:]) ** 0.5
        policy[f"{name}.bias"] = torch.randn(shape[0]) / 10
    moments = {
        "running_mean": [0.3, 0.6],
        "running_variance": [0.2 * STEP, 2e-3 * STEP],
        "normalization_steps": STEP,
    }
    policy |= {f"{SENSORS}1.normalizer.{name}": torch.tensor(value) for name, value in moments.items()}
    policy |= {"action_model._continuous_distribution.log_sigma": torch.zeros(1, 1)}
    path = Path(folder, "Steerer", "checkpoint.pt")
    path.parent.mkdir(parents=True)
    step = {"_GlobalSteps__global_step": torch.tensor([1000])}
    torch.save({"Policy": policy | dict(extra), "global_step": step}, path)
    return policy


def act(weights, image, vector):
    """Return the deterministic actions, as ML-Agents computes them."""

    def apply(function, name, values, **options):
        return function(values, weights[f"{name}.weight"], weights[f"{name}.bias"], **options)

    for name, stride in (("0", 4), ("2", 2)):
        image = functional.leaky_relu(
            apply(torch.conv2d, f"{SENSORS}0.conv_layers.{name}", image, stride=stride)
        )
    image = functional.leaky_relu(apply(functional.linear, f"{SENSORS}0.dense.0", image.flatten(1)))
    std = (weights[f"{SENSORS}1.normalizer.running_variance"] / STEP).sqrt()
    hidden = torch.cat(
        [image, ((vector - weights[f"{SENSORS}1.normalizer.running_mean"]) / std).clamp(-5, 5)], 1
    )
    for name in "02":
        hidden = functional.silu(apply(functional.linear, LAYERS + name, hidden))
    return apply(functional.linear, MEAN, hidden).clamp(-3, 3) / 3


def assert_acts_the_same(run, weights):
    image, vector = torch.rand(20, 3, 36, 40), torch.rand(20, 2)
    actions, _ = load_policy(run, checkpoint="last").predict(
        torch.cat([image.flatten(1), vector], 1).numpy(), deterministic=True
    )
    expected = act(weights, image, vector)
    assert expected.std() > 0.05
    np.testing.assert_allclose(actions, expected, atol=1e-4)


def settings(steps, **more):
    return for_all(steps, network_settings={"hidden_units": 8, "normalize": True}, **more)


def test_acts_as_their_checkpoint(run_learn, tmp_path):
    weights = write_checkpoint("results/theirs")
    assert_acts_the_same(run_learn("steering", settings(4), "--initialize-from=theirs", areas=2), weights)
    path = run_learn(
        "steering", settings(4, init_path="results/theirs/Steerer/checkpoint.pt"), "--force", areas=2
    )
    assert_acts_the_same(path, weights)
    frozen = ["algo.learning_rate=1e-12", "algo.n_steps=8", "episodes=1", *QUIET]
    assert_acts_the_same(
        fit(*scene(tmp_path, "steering", areas=2), "init_from=results/theirs", *frozen), weights
    )


def test_resume_keeps_their_files(run_learn):
    write_checkpoint("results/run")
    Path("results/run/run_logs").mkdir()
    Path("results/run/run_logs/training_status.json").write_text(json.dumps({"wall": {"lesson_num": 1}}))
    for name in (
        "configuration.yaml",
        "Steerer.onnx",
        "Steerer/Steerer-1000.onnx",
        "Steerer/Steerer-1000.pt",
    ):
        Path("results/run", name).write_text(f"{name}: 1")
    before = {path.read_bytes() for path in Path("results").rglob("*.*")}
    for steps in (1100, 1200):
        options = settings(steps, summary_freq=50, checkpoint_interval=20, keep_checkpoints=1)
        run = open_run(run_learn("steering", options, "--resume", areas=2))
    assert list(scalars("results/run/Steerer")["Policy/Entropy"]) == [1050, 1100, 1150, 1200]
    assert run.lesson_numbers() == {"wall": 1}
    assert before <= {path.read_bytes() for path in Path("results").rglob("*.*") if path.is_file()}


@pytest.mark.parametrize(
    ("game", "extra", "options", "message"),
    [
        ("steering", {"network_body.lstm.lstm.weight_ih_l0": torch.zeros(1)}, settings(4), "a memory"),
        (
            "steering",
            {"network_body._body_endoder.layers.0.bias": torch.zeros(1)},
            settings(4),
            "hypernetwork",
        ),
        ("steering", {f"{LAYERS}0.weight": torch.zeros(8, 11)}, settings(4), "this scene's sensors"),
        ("steering", {}, for_all(4), "True for normalize, but the trainer file has False"),
        ("steering", {"code": print}, settings(4), "other than tensors"),
        ("camera", {}, settings(4), "1 continuous actions"),
    ],
)
def test_refusals_name_the_cause(run_learn, game, extra, options, message):
    write_checkpoint("results/theirs", extra)
    with pytest.raises(UserError, match=message):
        run_learn(game, options, "--initialize-from=theirs", areas=2)


def test_roll_back_to_a_kept_checkpoint(run_learn):
    path = run_learn("several", for_all(400, checkpoint_interval=100, keep_checkpoints=3), areas=4)
    kept = sorted(path.glob("Archer/*.pt"))
    assert [file.stem for file in kept] == [file.stem for file in sorted(path.glob("Archer/*.onnx"))]
    assert len(kept) == 3
    behaviors = {"behaviors": {"Archer": trainer(4, init_path=kept[0].name)}}
    run_learn("hybrid", behaviors, "--run-id=again", "--initialize-from=run", areas=2)
    weights = open_run("results/again").policy("last")["weights"]
    torch.testing.assert_close(weights, load_state(kept[0])["weights"])
    assert open_run("results/again").policy("step-0")["env_steps"] == 0
    assert not torch.equal(weights["action_net.bias"], load_state(kept[-1])["weights"]["action_net.bias"])


def test_set_reaches_every_behavior(run_learn):
    sets = ["--set", "algo.gamma=0.5", "--set=behaviors.Walker.net.activation=relu", "--set", "note=a b, c"]
    sets += ["--set", "algo.policy_kwargs.ortho_init=false"]
    run = open_run(
        run_learn("several", {"behaviors": {"Archer": trainer(60), "Walker": trainer(20)}}, *sets, areas=4)
    )
    configs = [open_run(path).checked_config() for path in run.behaviors().values()]
    assert [(each.algo.gamma, each.net.activation) for each in configs] == [(0.5, "silu"), (0.5, "relu")]
    assert configs[0].algo.policy_kwargs.ortho_init is False
    assert configs[0].note == "a b, c"
    for override, message in (("algo.gama=1", "gama"), ("eval", "KEY=VALUE"), ("algo=sac", "cannot choose")):
        with pytest.raises(UserError, match=re.escape(message)):
            run_learn("hybrid", for_all(4), "--run-id=other", "--set", override)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("Try normalize.obs=true or algo=poca.", "Try --set normalize.obs=true or trainer_type: poca."),
        ("It failed. Set env.behavior.", "It failed. Use --set env.behavior."),
        ("No answer in 60 s (env.timeout).", "No answer in 60 s (--timeout-wait)."),
        ("It is in runs/seed=1/last.pt.", "It is in runs/seed=1/last.pt."),
        ("python -m sb3_control.enjoy env.editor=true", "python -m sb3_control.enjoy env.editor=true"),
        (
            "python -m sb3_control.learn a.yaml --resume",
            "python -m sb3_control.learn a.yaml --resume --set a=1",
        ),
    ],
)
def test_hints_use_flags_of_learn(ours, theirs):
    assert reword(ours, ["a=1"]) == theirs
