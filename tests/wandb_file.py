"""Reads back what W&B's client wrote offline."""

import json
from types import SimpleNamespace

from wandb.proto.wandb_internal_pb2 import Record

from sb3_control.tracking.wandb_client import read_log


def _values(items):
    return {item.key or "/".join(item.nested_key): json.loads(item.value_json) for item in items}


def logged(directory):
    """One entry for each time that the run was started."""
    sessions = []
    for file in sorted(directory.glob("wandb/offline-run-*/*.wandb")):
        records = list(map(Record.FromString, read_log(file)[0]))

        def of(kind, records=records):
            return [getattr(record, kind) for record in records if record.HasField(kind)]

        session = SimpleNamespace(run=of("run")[0], artifacts=of("artifact"), metrics=of("metric"))
        session.config = _values(session.run.config.update)
        session.history = [_values(row.item) for row in of("history")]
        session.summary = _values(item for summary in of("summary") for item in summary.update)
        session.exit_code = of("exit")[0].exit_code if of("exit") else None
        sessions.append(session)
    return sessions
