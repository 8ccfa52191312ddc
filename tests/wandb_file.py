"""Reader for the logs that the W&B client writes offline."""

import json
from types import SimpleNamespace

from wandb.proto.wandb_internal_pb2 import Record

from sb3_control.tracking.wandb_client import read_log


def _decode(items):
    return {item.key or "/".join(item.nested_key): json.loads(item.value_json) for item in items}


def logged(directory):
    """Return one entry for each time that the run was started."""
    sessions = []
    for file in sorted(directory.glob("wandb/offline-run-*/*.wandb")):
        records = list(map(Record.FromString, read_log(file)[0]))

        def select(kind, records=records):
            return [getattr(record, kind) for record in records if record.HasField(kind)]

        session = SimpleNamespace(
            run=select("run")[0], artifacts=select("artifact"), metrics=select("metric")
        )
        session.config = _decode(session.run.config.update)
        session.history = [_decode(row.item) for row in select("history")]
        session.summary = _decode(item for summary in select("summary") for item in summary.update)
        session.exit_code = select("exit")[0].exit_code if select("exit") else None
        sessions.append(session)
    return sessions
