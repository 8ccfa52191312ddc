"""Writer of ``.demo`` files. As in Unity's recorder, each record holds the previous action."""

import numpy as np

from .academy import sensor_message
from .wire import encode, varint


def write_demo(path, episodes, continuous=0, branches=(), **quirks):
    """Write episodes, each a pair of its observations and the actions between them."""
    records = []
    for observations, actions in episodes:
        before = [np.zeros(continuous + len(branches)), *actions]
        for index, (obs, action) in enumerate(zip(observations, before, strict=True)):
            info = {8: int(index == len(actions)), 10: 1, 13: [sensor_message(np.asarray(obs), quirks)]}
            floats, discrete = np.asarray(action[:continuous], "<f4"), bytes(map(int, action[continuous:]))
            records.append({1: info, 2: {6: floats.tobytes(), 7: discrete}})
    brain = {7: "Expert", 9: {1: continuous, 2: len(branches), 3: bytes(branches)}}
    header, *rest = (
        varint(len(data)) + data for data in map(encode, [{1: 1, 3: len(records)}, brain, *records])
    )
    path.write_bytes(header.ljust(33, b"\0") + b"".join(rest) + b"junk")
    return path
