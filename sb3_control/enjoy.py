"""Evaluate a trained policy, and watch or record it.

python -m sb3_control.enjoy run_dir=DIR [env.executable=PATH]
python -m sb3_control.enjoy policy=FILE.onnx env=reacher20

env=NAME and env.OPTION=VALUE change the task, as in training.
"""

import contextlib
import json
from pathlib import Path
from statistics import fmean, pstdev

from . import cli, files, scenes, wrappers
from .command_schema import Enjoy
from .config import env_problems
from .errors import UserError
from .options import Tree, merged, validate
from .policies import Policy, onnx_policy, saved_policy, trusted_config
from .runs import Run
from .schema import Env
from .scoring import Episode
from .video import check_video, recording


def main(arguments: list[str]) -> None:
    values = cli.compose("enjoy", arguments)
    options = validate(Enjoy, {key: value for key, value in values.items() if key != "env"})
    if bool(options.run_dir) == bool(options.policy):
        raise UserError("Give run_dir=DIR, or policy=FILE.onnx with env=NAME.")
    if options.video:
        check_video(Path(options.video).expanduser())
    if options.report:
        files.check_writable(Path(options.report).expanduser())
    chosen = "env" in map(cli.key_of, arguments)
    if options.policy:
        if not chosen:
            raise UserError("policy=FILE.onnx needs the task too, such as env=reacher20.")
        env, features = _env(values["env"], arguments, values, options), "inside the file"
        policy = onnx_policy(Path(options.policy).expanduser())
    else:
        run = Run(str(options.run_dir))
        config = trusted_config(run, options.trust)
        run.policy_path(options.checkpoint)
        saved = config.env if "env.executable" in map(cli.key_of, arguments) else config.env.without_player()
        if not chosen and config.env.backend == "Unity" and saved.backend != "Unity" and saved.id:
            print("This run was trained in a Unity player. Add env.executable=PATH to play it there.")
        base = values["env"] if chosen else saved.model_dump() | {"executable": None, "editor": False}
        env, features = _env(base, arguments, values, options), config.features
        policy = saved_policy(config, run.policy(options.checkpoint), options.deterministic)
    _report(evaluate(env, policy, options), options, env, features)


def _env(base: Tree, arguments: list[str], values: Tree, options: Enjoy) -> Env:
    changes = cli.given([argument for argument in arguments if cli.key_of(argument) != "env"], values)
    env = validate(Env, merged({"env": base}, changes)["env"], "env.")
    if env.backend == "Unity":  # a policy does not depend on the number of agents
        watching = {
            "headless": not options.render,
            "time_scale": 1.0 if options.render else None,
            "num_agents": None,
        }
        env = env.model_copy(
            update={key: value for key, value in watching.items() if f"env.{key}" not in changes}
        )
        if options.video:
            raise UserError(
                "A Unity player sends no pictures for video=. Record its window, or use the simulator."
            )
    for problem in env_problems(env):
        raise UserError(problem)
    scenes.check_scene(env)
    return env


def evaluate(env: Env, policy: Policy, options: Enjoy) -> list[Episode]:
    """Play until the episodes are done or the user closes the window."""
    from . import agents

    shown = options.render and wrappers.Window.available()
    if options.render and not shown:
        print("There is no display, so this evaluates without a window.")
        env = env.model_copy(update={"headless": True, "time_scale": None}) if env.backend == "Unity" else env
    shown = shown and env.backend != "Unity"
    try:
        with (
            agents.torch_settings(1, options.seed),
            scenes.open_scene(env, options.seed, pictures=shown or bool(options.video)) as scene,
        ):
            return _play(scene, policy, options, shown)
    except wrappers.SceneError as error:
        raise UserError(str(error)) from error


def _play(scene: wrappers.Scene, policy: Policy, options: Enjoy, shown: bool) -> list[Episode]:
    from . import evaluation

    episodes: list[Episode] = []
    with contextlib.ExitStack() as stack:
        pace, window, add = scene.steps_per_second, None, None
        if shown:
            window = stack.enter_context(contextlib.closing(wrappers.Window("sb3_control", pace)))
        if options.video:
            add = stack.enter_context(recording(Path(options.video).expanduser(), pace))
        for step, board in enumerate(evaluation.play(scene, policy, options.seed)):
            add = add if step < options.video_steps else None
            if window or add:
                frame = evaluation.picture(scene, board)
                if add:
                    add(frame)
                if window and not window.show(frame):
                    break
            for row in board.episodes[len(episodes) : options.episodes]:
                print(
                    f"episode {row.episode}  score {row.score:.2f} ({row.min:.2f} to {row.max:.2f})",
                    flush=True,
                )
                episodes.append(row)
            if len(episodes) >= options.episodes:
                break
    return episodes


def _report(episodes: list[Episode], options: Enjoy, env: Env, features: str) -> None:
    if options.video:
        print(f"Wrote {options.video}")
    if not episodes:
        print("Stopped before an episode ended.")
        return
    scores = [row.score for row in episodes]
    mean, spread = fmean(scores), pstdev(scores)
    if options.report:
        report: Tree = {"mean": mean, "std": spread, "episodes": len(scores), "scores": scores}
        report |= {"backend": env.backend, "features": features}
        files.write_text(Path(options.report).expanduser(), json.dumps(report, indent=2) + "\n")
    labels = f"backend: {env.backend}, features: {features}"
    print(f"Mean {mean:.2f}, std {spread:.2f} over {len(scores)} episode(s) ({labels}).")


if __name__ == "__main__":
    cli.run(main, Enjoy, __doc__)
