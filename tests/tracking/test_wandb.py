import pytest
import wandb

from sb3_control import dashboard
from tests.helpers import ALGOS, tiny, train_run
from tests.wandb_file import logged


def test_wandb_gets_metrics_and_artifacts(trained):
    run = trained()
    (session,) = logged(run.path)
    assert session.config["algo"]["batch_size"] == 16
    assert session.config["backend"] == "built-in"
    rows = [row for row in session.history if "score/mean" in row]
    assert [(row["env_steps"], row["score/mean"]) for row in rows] == [
        pytest.approx((r.env_steps, r.score)) for r in run.scores()
    ]
    assert {"train/critic_loss", "time/env_steps_per_second", "score/window_mean"} <= set(rows[-1])
    assert any(metric.glob_name == "*" and metric.step_metric == "env_steps" for metric in session.metrics)
    assert session.summary["solved_episode"] == 5
    assert session.exit_code == 0
    assert "checkpoints/best.pt" in [entry.path for entry in session.artifacts[0].manifest.contents]
    assert any(key.startswith("video") for row in session.history for key in row)


@pytest.mark.slow
def test_dashboard_shows_only_logged_metrics(trained, tmp_path, monkeypatch):
    monkeypatch.setattr("sb3_control.callbacks.monitoring.FIRST_STEPS", 0)
    train_run(tmp_path, *tiny(), "episodes=1", "eval.every=1", "wandb.mode=offline", "wandb.video=false")
    sessions = [logged(path)[0] for path in (*(trained(algo).path for algo in ALGOS), tmp_path)]
    known = {key for session in sessions for row in session.history for key in row}
    panels = [
        panel for section in dashboard.make_workspace("team", "project").sections for panel in section.panels
    ]
    assert len(panels) > 15
    for panel in panels:
        metrics = [*getattr(panel, "y", []), *getattr(panel, "metrics", []), getattr(panel, "x", "env_steps")]
        assert {getattr(metric, "name", metric) for metric in metrics} <= known
    assert dashboard.SWEEP_METRIC in known
    assert "algorithm" in sessions[0].config
    assert all(
        key == "seed" or key.removeprefix("algo.") in sessions[0].config["algo"]
        for key in dashboard.SWEEP_OPTIONS
    )


@pytest.mark.slow
@pytest.mark.parametrize("broken", [(wandb, "init"), (wandb.Run, "log"), (wandb.Run, "log_artifact")])
def test_outage_never_stops_training(tmp_path, monkeypatch, capsys, broken):
    monkeypatch.setattr(*broken, lambda *_, **__: (_ for _ in ()).throw(ConnectionError("outage")))
    run = train_run(tmp_path, *tiny(), "episodes=3", "wandb.mode=offline", "wandb.video=false")
    assert run.summary["status"] == "finished"
    assert capsys.readouterr().out.count("(outage)") == 1
