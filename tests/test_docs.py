"""The docs' commands run, and their reference pages are current. Run this module to rewrite those."""

import re
import shlex

import pytest
import torch
import yaml
from stable_baselines3 import A2C

import sb3_control
from sb3_control import configure, learn
from sb3_control.config.fields import fields
from sb3_control.config.schema import Config
from tests.evaluation.test_foreign import USUAL, actor, saved_model
from tests.helpers import ROOT, command, shell
from tests.players import make_player
from tests.reference_pages import GENERATED

TUTORIALS = [ROOT / f"docs/tutorials/{name}.md" for name in ("reacher", "unity", "own-env")]
PAGES = [*TUTORIALS, ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]  # Later ones use their runs.
SHORT = ["env.max_episode_steps=5"]
TINY = {
    "": ["max_env_steps=40"],
    ".enjoy": ["episodes=1", "video_steps=2", "env.max_episode_steps=5"],
    ".tune": ["trials=1", "episodes=1", "seeds=[1]", "env.max_episode_steps=5"],
}


def blocks(language):
    return [
        block for page in PAGES for block in re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)
    ]


@pytest.mark.parametrize("name", GENERATED)
def test_generated_pages_are_current(name):
    assert (ROOT / "docs" / name).read_text() == GENERATED[name]()


def test_options_are_listed_once():
    listed = re.findall(r"^- `([\w.]+)[=`]", (ROOT / "docs/options.md").read_text(), re.M)
    assert sorted(listed) == sorted(key for key, _ in fields(Config))


def test_the_map_has_every_package():
    page = (ROOT / "docs/development.md").read_text()
    packages = [
        path.parent for top in ("sb3_control", "wrappers") for path in (ROOT / top).glob("*/__init__.py")
    ]
    assert [package.name for package in packages if f" {package.name}/" not in page] == []


def test_links_lead_somewhere():
    def anchors(page):
        titles = re.findall(r"^#+ (.*)", page.read_text(), re.M)
        return [re.sub(r"[^\w-]", "", title.lower().replace(" ", "-")) for title in titles]

    for page in (*PAGES, ROOT / "CHANGELOG.md"):
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)", page.read_text()):
            target = page.parent / (file or page.name)
            assert target.exists(), (page.name, file)
            assert not anchor or anchor in anchors(target), (page.name, anchor)


def bring_files(folder):
    """What the pages say that their reader has."""
    examples = blocks("python")
    (folder / "task.py").write_text(next(block for block in examples if block.startswith("# task.py")))
    course = next(block for block in examples if "UnityEnvironment(" in block)
    (folder / "train.py").write_text(course.replace("sb3_control.", "").replace("_Linux/", "_Mac/"))
    torch.save(actor(*USUAL)[0], folder / "checkpoint_actor.pth")
    (folder / "config").mkdir()
    (folder / "config/Crawler.yaml").write_text(
        "default_settings: {max_steps: 9, hyperparameters: {batch_size: 8, buffer_size: 16}}"
    )
    saved_model(folder, A2C, "Pendulum-v1")


@pytest.mark.slow
def test_commands_and_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WANDB_MODE", "disabled")
    make_player(tmp_path, "api4", "Reacher_Linux/Reacher.x86_64", task="reacher")
    editor = f"env.executable={make_player(tmp_path, 'ticks', 'Ball.x86_64')}"
    make_player(tmp_path, "mlagents", "Build.x86_64")
    bring_files(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    for line in "".join(blocks("sh")).splitlines():
        line = re.sub(r"^sb3-control (\w+)", r"python -m sb3_control.\1", line).replace(".train ", " ")
        if (match := re.search(r"python -m sb3_control(\S*)(.*)", line)) and "launcher=slurm" not in line:
            if match[1] == ".unityagents":
                assert shell(*shlex.split(match[2]), module="sb3_control.unityagents", cwd=tmp_path)[0] == 0
                continue
            if match[1] == ".learn":
                learn.main([*shlex.split(match[2]), "--num-envs=2", "--force"])
                continue
            typed = match[2].replace("env.editor=true", editor)
            arguments = [*shlex.split(typed, comments=True), *TINY.get(match[1], [])]
            arguments += ["algo.n_steps=16"] * ("algo=ppo" in arguments)  # a run waits for its rollout
            arguments = [argument.replace("outputs/RUN", "outputs/first") for argument in arguments]
            command(*arguments, module=f"sb3_control{match[1] or '.__main__'}")
    fit = sb3_control.fit
    monkeypatch.setattr(
        sb3_control, "fit", lambda *given, **options: fit(*given, *SHORT, **options), raising=False
    )
    for page in PAGES:
        names = {"__name__": "__main__"}
        for example in re.findall(r"```python\n(.*?)```", page.read_text(), re.S):
            if not example.startswith("# task.py"):  # the commands have imported it
                exec(example, names)
    assert {
        "arms.gif",
        "comparison",
        "actor.onnx",
        "Ball.onnx",
        "dock.onnx",
        "model.onnx",
        "policy.onnx",
        "report.json",
    } <= {path.name for path in tmp_path.iterdir()}


def test_the_wandb_sweep_sets_options_that_exist():
    sweep = next(yaml.safe_load(block) for block in blocks("yaml") if block.startswith("method"))
    drawn = [f"{key}={span['min']}" for key, span in sweep["parameters"].items()]
    assert configure(*sweep["command"][4:-1], *drawn).algo.gamma == sweep["parameters"]["algo.gamma"]["min"]


if __name__ == "__main__":
    for name, write in GENERATED.items():
        (ROOT / "docs" / name).write_text(write())
