"""The general recipe learns each scene, and the exported model solves it with Unity's inputs."""

import numpy as np
import pytest

from sb3_control import diagnose_run, evaluate, fit, load_policy, open_run
from tests.helpers import command
from tests.players.inference import play
from tests.unity.scenes import for_unity, ledger, scene, train

pytestmark = pytest.mark.slow
QUICK_SAC = ["algo.ent_coef=auto_0.1", "algo.gamma=0.8"]  # The recipe needs more steps than a test has.
QUICK_SAC += ["algo.learning_starts=400", "algo.gradient_steps=1"]


@pytest.mark.parametrize(
    ("game", "behavior", "steps", "options"),
    [
        ("hybrid", "Archer", 17_000, []),
        ("hybrid", "Archer", 6000, ["algo=sac", *QUICK_SAC]),
        ("apart", "Walker", 5000, []),
        ("apart", "Walker", 8000, ["algo=a2c"]),
        ("memory", "Hallway", 15_000, ["net.memory=32"]),
        ("camera", "Lookout", 9000, []),
        ("mix", "Scout", 12_000, ["net.memory=32"]),
    ],
)
def test_exported_model_solves_scene(tmp_path, game, behavior, steps, options):
    run = train(tmp_path, game, f"max_env_steps={steps}", *options)
    returns = ledger(tmp_path, behavior)
    assert returns[:30].mean() < 0.4 < returns[-100:].mean()
    assert {round(row.max, 4) for row in run.scores()} <= {
        *np.round(returns, 4),
        *np.round(returns + 1e-6, 4),
    }
    model = for_unity(run, checkpoint="last")
    assert play({behavior: model}, game=game, deterministic=True)[f"{behavior}?team=0"].mean() > 0.8
    assert play({behavior: model}, game=game)[f"{behavior}?team=0"].mean() > returns[-100:].mean() - 0.1
    assert evaluate(load_policy(model), *scene(tmp_path, game), episodes=3).mean > 0.75
    assert not diagnose_run(run).findings


def test_several_behaviors_train_together(tmp_path, capsys):
    env = scene(tmp_path, "several")
    settings = ["optim.rollout_size=512", "+behaviors.Walker.algo.gamma=0.9", "eval.every=24"]
    run = train(tmp_path, "several", "max_env_steps=2000", *settings)
    before = {name: open_run(path).scores() for name, path in run.behaviors().items()}
    assert "[Walker] episode 1 " in capsys.readouterr().out
    run = fit(f"resume={run.path}", "max_env_steps=5000", env[1])
    parts = {name: open_run(path) for name, path in run.behaviors().items()}
    assert list(parts) == ["Archer", "Walker"]
    assert run.summary["status"] == "finished"
    assert [part.config()["algo"]["gamma"] == 0.9 for part in parts.values()] == [False, True]
    for name, part in parts.items():
        assert part.scores()[: len(before[name])] == before[name]
        assert part.summary["env_steps"] >= 5000
        assert part.evaluations()
        assert "Resuming" in (part.path / "train.log").read_text()
    played = play(
        {name: for_unity(run, name, checkpoint="last") for name in parts}, game="several", deterministic=True
    )
    assert len(played) == 3
    assert all(returns.mean() > 0.8 for returns in played.values())
    command(f"run_dir={run.path}", env[1], "episodes=1", "render=false", module="sb3_control.enjoy")
    assert capsys.readouterr().out.count("over 1 episode") == 2
    assert ledger(tmp_path, "Archer", seed=1_000_003).mean() > 0.7
    command(f"runs={run.path}", module="sb3_control.compare")
    assert all(name in (run.path / "comparison/report.md").read_text() for name in parts)
    assert "Walker: PPO" in str(diagnose_run(run))
    warm = train(tmp_path, "several", f"init_from={run.path}", "episodes=1", name="warm")
    assert open_run(warm.behaviors()["Walker"]).scores()[0].score > 0.4
    train(tmp_path, "several", "env.behavior=Archer", f"env.others={run.path}", "episodes=3", name="one")
    assert ledger(tmp_path, "Walker").mean() > 0.8


def test_self_play_learns_tic_tac_toe(tmp_path):
    run = train(tmp_path, "self_play", "selfplay.enabled=true", "max_env_steps=130000", areas=64)
    ratings, model = [row["selfplay/elo"] for row in run.info()], for_unity(run)
    assert run.summary["best_score"] >= max(ratings) - 20 > 1300
    assert not run.summary["findings"]
    assert {row["selfplay/team"] for row in run.info()} == {0, 1}
    games = [play({team: model}, 2000, game="self_play")[team] for team in ("Mark?team=0", "Mark?team=1")]
    assert np.mean(np.concatenate(games) < 0) < 0.05
