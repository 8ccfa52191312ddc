"""The report on one run or one group of seeds."""

import re
import shutil

import pytest

from sb3_control import compare, configure, evaluate, load_policy, open_run
from sb3_control.config.commands import Enjoy
from sb3_control.config.fields import flatten
from sb3_control.config.schema import to_dict
from sb3_control.config.validation import find_need
from sb3_control.errors import UserError
from sb3_control.report.contents import list_layers
from sb3_control.report.write import get_repeat_command
from sb3_control.runs.writer import RunWriter
from tests.helpers import ALGOS, contents, tiny, words
from tests.release.test_release import RELEASE
from tests.report.helpers import write_run


def report(runs, out, *options):
    compare.main([f"runs={runs}", f"out={out}", *options])
    return (out / "report.md").read_text()


def test_report_has_course_contents(trained, tmp_path):
    run, before = trained(), contents(trained().path)
    text = report(run.path, tmp_path, "episodes=2")
    assert "DDPG solved reacher20 at episode 5" in text
    assert "on the built-in simulator with derived features" in text
    assert f"scores {evaluate(load_policy(run.path), episodes=2, seed=Enjoy().seed).mean:.2f} " in text
    assert "| actor | 1 | 45 | 16 | LayerNorm, SiLU | 736 |" in text
    assert "| algo.batch_size | 16 |" in text
    assert "noise.schedule.final" in text
    assert "found nothing wrong" in text
    assert "    python -m sb3_control " in text
    images = [(tmp_path / name).read_bytes()[:4] for name in re.findall(r"!\[.*]\((.*)\)", text)]
    assert images == [b"\x89PNG", b"GIF8"]
    assert contents(run.path) == before


@pytest.mark.parametrize(
    ("changes", "sentence"),
    [
        (
            {},
            "2.50. It has a final score of 2.50 (95% interval -3.85 to 8.85) after 2 episodes on 2",
        ),
        ({"env__solve_score": None}, "DDPG on reacher20 has a final score of 2.50"),
    ],
)
def test_seeds_without_weights_get_summary(tmp_path, changes, sentence):
    for seed in (1, 2):
        write_run(tmp_path / f"runs/{seed}", [0, 1 + seed], seed=seed, **changes)
    text = report(tmp_path / "runs", tmp_path / "out")
    assert sentence in text
    assert ("not solved" in text) == (not changes)
    assert "Not measured" in text
    assert "sb3_control -m " in text
    assert "seed=1,2" in text


@pytest.mark.slow
def test_released_run_gets_report(tmp_path):
    text = report(RELEASE / "sac_prioritized", tmp_path, "episodes=1")
    assert "The best policy scores" in text
    assert "Not all were diagnosed" in text
    assert "| critic 2 |" in text


def test_refuses_untrusted_code_and_overwriting(trained, tmp_path):
    run = shutil.copytree(trained("ppo").path, tmp_path / "run")
    config = run / "config.yaml"
    config.write_text(config.read_text().replace("callbacks: []", "callbacks: [trap.Trap]"))
    assert "trust=true" in report(run, tmp_path / "out")
    (tmp_path / "report.md").write_text("# My own")
    with pytest.raises(UserError, match="did not write it"):
        report(run, tmp_path)


@pytest.mark.parametrize("algo", ALGOS)
def test_lists_every_linear_layer(trained, algo):
    run = trained(algo)
    weights = run.policy("last")["weights"]
    sizes = [w.numel() + len(w) for name, w in weights.items() if w.ndim == 2 and "_target" not in name]
    assert sorted(int(row[5].replace(",", "")) for row in list_layers(run.meta["network"])) == sorted(sizes)


@pytest.mark.parametrize(
    "overrides",
    [
        [*tiny("sac"), "algo.ent_coef=auto_0.5", "+algo.policy_kwargs.clip_mean=1.5", "env.name='a b;$(c)'"],
        ["experiment=ddpg_paper", "env.curriculum=[{goal_size:[6,8],until:1}]", "net.norm_layers=[2]"],
        ["algo=ppo", "env=Pendulum-v1", "+env.kwargs.g=3", "env.wrappers=[gymnasium.wrappers.ClipAction]"],
        ["algo=ppo", "env=Pendulum-v1", "algo.gae_lambda=0.6", "optim.lambda_schedule.kind=linear"],
    ],
)
def test_command_repeats_the_run(tmp_path, overrides):
    config = configure(*overrides)
    RunWriter(tmp_path, to_dict(config)).close()
    again = configure(*words(get_repeat_command([open_run(tmp_path)]))[3:])
    was, now = (flatten(to_dict(each)) for each in (config, again))
    differing = {key for key in was | now if was.get(key) != now.get(key) and not find_need(config, key)}
    assert differing <= {"wandb.mode", "recipe"}
