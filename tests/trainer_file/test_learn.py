"""``python -m sb3_control.learn`` on mock players."""

import signal
from pathlib import Path

import pytest

from sb3_control import UserError, diagnose_run, learn, open_run
from tests.helpers import ROOT, posix, start, wait_for
from tests.players import make_player
from tests.players.inference import play
from tests.trainer_file.helpers import scalars
from tests.unity.scenes import ledger

pytestmark = pytest.mark.slow
FILE = """
default_settings: {max_steps: STEPS, summary_freq: 1000, checkpoint_interval: 1000, keep_checkpoints: 2}
behaviors:
  Walker:
    hyperparameters: {batch_size: 64, buffer_size: 256, learning_rate: 1e-3, learning_rate_schedule: constant}
  Archer:
    trainer_type: sac
    hyperparameters: {steps_per_update: 40}
    reward_signals: {curiosity: {strength: 0.001}}
environment_parameters:
  wall:
    curriculum:
      - {name: low, value: 1, completion_criteria: {behavior: Walker, measure: reward, threshold: 0.5,
                                                    min_lesson_length: 50}}
      - {name: high, value: 2}
"""


@pytest.fixture
def make_args(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WANDB_MODE", "disabled")

    def make(game, steps, *flags):
        Path("trainer.yaml").write_text(FILE.replace("STEPS", str(steps)))
        player = make_player(tmp_path, "academy", game=game)
        return ["trainer.yaml", f"--env={player}", "--run-id=first", "--seed=0", "--no-graphics", *flags]

    return make


def test_run_outputs_and_resume(make_args, tmp_path, capsys):
    learn.main(make_args("apart", 3000))
    output = capsys.readouterr().out
    assert "[INFO] Walker. Step: 2000. Time Elapsed:" in output
    assert "No agent of Archer" in output
    assert "Parameter 'wall' is in lesson 'high' and has value '2.0'." in output
    with pytest.raises(UserError, match=r"--resume .* --force"):
        learn.main(make_args("apart", 3000))
    resume_step = open_run("results/first").policy("last")["env_steps"]
    learn.main(make_args("apart", 4500, "--resume"))
    run, logged = open_run("results/first"), scalars("results/first/Walker")
    assert run.summary["env_steps"] >= 4500
    assert not diagnose_run(run).findings
    assert len(list(run.path.glob("Walker/Walker-*.onnx"))) == 2
    assert list(logged["Environment/Cumulative Reward"]) == [1000, 2000, 3000, 4000]
    assert logged["Environment/Cumulative Reward"][4000] == pytest.approx(
        ledger(tmp_path, "Walker", resume_step).mean(), abs=0.1
    )
    assert logged["Environment/Lesson Number/wall"][4000] == 1
    assert {"Policy/Entropy", "Losses/Value Loss", "Policy/Learning Rate"} <= set(logged)
    assert play({"Walker": run.path / "Walker.onnx"}, game="apart")["Walker?team=0"].mean() > 0.9
    learn.main(make_args("apart", 200, "--run-id=second", "--initialize-from=first"))
    assert ledger(tmp_path, "Walker").mean() > 0.8
    learn.main(make_args("apart", 1000, "--resume", "--inference"))
    assert "Not Training." in capsys.readouterr().out
    assert ledger(tmp_path, "Walker").mean() > 0.8
    before = run.scores()
    learn.main(make_args("apart", 100, "--force"))
    assert open_run("results/first.old").scores() == before


@posix
def test_ctrl_c_exports_every_behavior(make_args, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))

    def restore_sigint():
        signal.signal(signal.SIGINT, signal.default_int_handler)

    process = start(
        *make_args("several", 10**6), module="sb3_control.learn", cwd=tmp_path, preexec_fn=restore_sigint
    )
    wait_for(lambda: process.poll() is not None or list(tmp_path.glob("results/first/Archer/*.onnx")))
    process.send_signal(signal.SIGINT)
    output = process.communicate(timeout=100)[0]
    assert process.returncode == 0
    assert "--resume to continue" in output
    models = {name: tmp_path / f"results/first/{name}.onnx" for name in ("Archer", "Walker")}
    assert len(play(models, 100, game="several")) == 3
    assert "Policy/Curiosity Reward" in scalars("results/first/Archer")
