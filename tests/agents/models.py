import torch
from stable_baselines3.common.logger import Logger

from sb3_control import configure
from sb3_control.agents.build import build_model
from sb3_control.agents.classes import check_algorithm
from sb3_control.envs import open_scene
from tests.helpers import tiny


def build(algo, *overrides, steps=0):
    config = configure(*tiny(algo), "experiment=none", *overrides)
    check_algorithm(config)
    model = build_model(config, open_scene(config.env, 0))
    model.set_logger(Logger(None, []))
    model.config = config
    return model.learn(steps) if steps else model


def kinds(network):
    return [type(module).__name__ for module in network.modules() if not list(module.children())]


def weights(module):
    return torch.cat([value.flatten().float() for value in module.state_dict().values()])
