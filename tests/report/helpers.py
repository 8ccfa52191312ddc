import csv

from sb3_control import compare, configure
from sb3_control.config.fields import merge
from sb3_control.config.schema import to_dict
from sb3_control.runs.writer import RunWriter
from sb3_control.scoring.episodes import Episode

BASE = to_dict(configure())


def write_run(path, scores, backend="built-in", status="finished", seconds_per_episode=10.0, **changes):
    config = merge(BASE, {key.replace("__", "."): value for key, value in changes.items()})
    with RunWriter(path, config, {"backend": backend}) as run:
        run.write_scores(
            [
                Episode(n, score, score, score, score, n, seconds_per_episode * n)
                for n, score in enumerate(scores, 1)
            ]
        )
        first = next((n for n, score in enumerate(scores, 1) if score >= 30), None)
        run.update_summary(status=status, episodes=len(scores), first_episode_at_threshold=first)


def table(directory):
    compare.main([f"runs={directory}"])
    return list(csv.DictReader((directory / "comparison/table.csv").read_text().splitlines()))
