import runpy
import sys

import nbformat
import pytest
from nbclient import NotebookClient

from sb3_control import open_run
from tests.helpers import ROOT, command, timeless, tiny
from tests.wandb_file import logged

EXAMPLES = ROOT / "examples"


@pytest.fixture
def script(monkeypatch, capsys):
    def run_script(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    return run_script


@pytest.mark.slow
def test_notebook_displays_and_resumes(tmp_path):
    notebook = nbformat.read(EXAMPLES / "quickstart.ipynb", 4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    (parameters,) = (cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ()))
    parameters.source = f"settings = {[*tiny(), 'episodes=3']}"
    interrupted = """import os, signal
def interrupt(locals_, _):
    if locals_["self"].num_timesteps == 90:
        os.kill(os.getpid(), signal.SIGINT)
    return True
sb3_control.fit(*settings, run_dir="cut", callback=interrupt)"""
    notebook.cells.append(nbformat.v4.new_code_cell(interrupted, metadata={"tags": ["raises-exception"]}))
    notebook.cells.append(nbformat.v4.new_code_cell("sb3_control.fit('resume=cut').summary['episodes']"))
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()
    shown = [output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", ())]
    html = "".join(data.get("text/html", "") for data in shown)
    assert '<progress value="3" max="3">' in html
    assert "data:image/png" in html
    assert {"image/png", "image/gif"} <= {kind for data in shown for kind in data}
    assert "Resuming in episode 2, at 90" in str(notebook.cells[-1].outputs)
    assert shown[-1]["text/plain"] == "3"


@pytest.mark.slow
def test_plain_sb3_script(script):
    assert "Episodes: 1; solved at: None\nMean" in script("plain_sb3.py", "20020")


def test_custom_python_matches_yaml(script, tmp_path, monkeypatch):
    small = [*tiny("ppo"), "episodes=3"]
    assert "Mean" in script("custom.py", *small, f"hydra.run.dir={tmp_path / 'python'}")
    monkeypatch.syspath_prepend(EXAMPLES)
    logging = ["wandb.mode=offline", "wandb.video=false", f"hydra.run.dir={tmp_path / 'yaml'}"]
    command("--config-dir", EXAMPLES / "conf", "experiment=custom", *small, *logging)
    assert timeless(open_run(tmp_path / "yaml")) == timeless(open_run(tmp_path / "python"))
    assert logged(tmp_path / "yaml")[0].history[-1]["custom/effort"] > 0
