"""This module reads SB3's pickles, also those from when it used ``gym``. That runs their code."""

import io
import pickle


class _Gone:
    """This stands in for gym's random generators, which a policy does not need."""

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, _: object) -> None:
        pass


class _Reader(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> object:
        if module.startswith(("gym.utils", "numpy.random")):
            return _Gone
        if module.startswith("gym.spaces"):
            module = module.replace("gym", "gymnasium", 1)
        return super().find_class(module, name)


def unpickle(data: bytes) -> object:
    return _Reader(io.BytesIO(data)).load()
