import pytest

from sb3_control import evaluate, load_policy
from sb3_control.errors import UserError
from tests.helpers import in_player, timeless, tiny, train_run
from tests.wandb_file import logged


def test_evaluation_chooses_best_without_solving(tmp_path):
    settings = ["eval={every:2,episodes:2,choose_best:true}", "env.solve_score=0.01", "wandb.mode=offline"]
    run = train_run(tmp_path, *tiny(), *settings, "wandb.video=false", "episodes=7")
    means = [row["mean"] for row in run.evaluations()]
    assert [row["episode"] for row in run.evaluations()] == [2, 4, 6]
    assert len(set(means)) > 1
    best = evaluate(load_policy(run.path), episodes=2, seed=run.config()["eval"]["seed"]).mean
    assert best == pytest.approx(max(means), rel=1e-4)
    assert run.summary["solved_episode"] is None
    sent = [row["eval/mean"] for row in logged(run.path)[0].history if "eval/mean" in row]
    assert sent == pytest.approx(means, rel=1e-4)


def test_evaluation_uses_second_player(tmp_path):
    settings = [*in_player(tmp_path, "ppo"), "episodes=2"]
    run = train_run(tmp_path / "watched", *settings, "eval.every=2")
    assert len(run.evaluations()) == 1
    assert timeless(run) == timeless(train_run(tmp_path / "alone", *settings))


@pytest.mark.parametrize(
    "overrides", [["eval.choose_best=true"], ["env=unity", "env.editor=true", "eval.every=1"]]
)
def test_impossible_evaluation_is_refused(tmp_path, overrides):
    with pytest.raises(UserError, match=r"eval\.every"):
        train_run(tmp_path, *overrides)
