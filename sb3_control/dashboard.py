"""Save a ready workspace in a W&B project.

python -m sb3_control.dashboard entity=TEAM [project=sb3_control]
"""

from .cli import argv, entry
from .config.commands import Dashboard
from .config.overrides import key_of
from .config.schema import Wandb
from .errors import UserError
from .tracking import wandb_settings
from .tracking.workspace import workspace


def main(arguments: list[str]) -> None:
    options = argv.options("dashboard", Dashboard, arguments)
    project = options.project
    if "project" not in map(key_of, arguments):
        project = wandb_settings.client_settings().project or project
    view = workspace(options.entity or "nobody", project)
    for section in view.sections:
        print(f"{section.name}: {len(section.panels)} panels")
    if not options.entity:
        print("Nothing was saved. Add entity=TEAM to save it in W&B.")
        return
    if wandb_settings.resolve_mode(Wandb()) != "online":
        raise UserError("Saving the dashboard needs W&B online: run `wandb login`, and unset WANDB_MODE.")
    try:
        print(f"Saved: {view.save().url}")
    except Exception as error:  # The client's errors share no base class.
        raise UserError(f"W&B did not take the dashboard: {error}") from error


if __name__ == "__main__":
    entry.run(main, Dashboard, __doc__)
