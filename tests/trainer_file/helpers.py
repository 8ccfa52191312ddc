from pathlib import Path

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator


def trainer(max_steps, buffer_size=64, **more):
    small = {"hyperparameters": {"batch_size": 32, "buffer_size": buffer_size}}
    return small | {"network_settings": {"hidden_units": 8}, "max_steps": max_steps} | more


def for_all(max_steps, buffer_size=64, **more):
    return {"default_settings": trainer(max_steps, buffer_size, **more)}


def scalars(folder):
    events = EventAccumulator(str(folder)).Reload()
    return {tag: {each.step: each.value for each in events.Scalars(tag)} for tag in events.Tags()["scalars"]}


def player_log(name="player.log"):
    return Path("results/run", name).read_text()
