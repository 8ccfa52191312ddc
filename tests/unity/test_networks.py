"""ML-Agents' image encoders and attention."""

import onnx
import pytest
import torch

from sb3_control import configure, fit
from sb3_control.agents.encoders import MIN_SIZES, BufferEncoder
from sb3_control.errors import UserError
from sb3_control.policy.export_onnx import PORTABLE_OPERATORS
from tests.players import inference
from tests.unity.scenes import for_unity, train


def get_operators(path):
    return {node.op_type for node in onnx.load(path).graph.node}


def test_attention_ignores_order_and_padding():
    torch.manual_seed(0)
    encoder, own, entities = BufferEncoder(2, [3], 8), torch.rand(2, 2), torch.rand(2, 4, 3) + 1
    entities[0, 2:] = 0
    expected = encoder(own, [entities])
    torch.testing.assert_close(encoder(own, [entities.flip(1)]), expected)
    torch.testing.assert_close(encoder(own[:1], [entities[:1, :2]]), expected[:1])
    assert not encoder(own, [0 * entities]).any()


@pytest.mark.slow
def test_attention_learns_to_sort(tmp_path):
    run = train(tmp_path, "tiles", "max_env_steps=18000")
    assert run.summary["final_score"] > 0.7
    assert get_operators(for_unity(run)) <= PORTABLE_OPERATORS
    assert inference.play({"Collector": for_unity(run)}, game="tiles")["Collector?team=0"].mean() > 0.7


@pytest.mark.slow
def test_stored_run_keeps_its_network(tmp_path):
    run = train(tmp_path, "tiles", "net.attention=0", "episodes=1")
    config = run.path / "config.yaml"
    config.write_text(config.read_text().replace("  attention: 0\n", ""))
    assert configure(f"init_from={run.path}", "env.editor=true").net.attention == 0
    assert len(fit(f"resume={run.path}", "episodes=2", "trust=true").scores()) == 2


@pytest.mark.slow
@pytest.mark.parametrize("name", MIN_SIZES)
def test_image_encoder_exports(tmp_path, name):
    small = ["algo.policy_kwargs.net_arch=[8]", "algo.n_steps=8", "episodes=1"]
    run = train(tmp_path, "camera", f"net.image_encoder={name}", *small, areas=2)
    assert get_operators(for_unity(run)) <= PORTABLE_OPERATORS


@pytest.mark.slow
def test_small_image_is_refused(tmp_path):
    with pytest.raises(UserError, match="resnet needs 15 pixels"):
        train(tmp_path, "small_camera", "net.image_encoder=resnet", areas=1)
