"""Mock W&B server on loopback, for the real client. It shows what we send, not what W&B accepts."""

import gzip
import json
import re
import threading
from collections import defaultdict
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

OWNER = {"id": "owner", "name": "team"}


@dataclass
class LoggedRun:
    fields: dict = field(default_factory=dict)
    lines: dict = field(default_factory=dict)
    """History by its offset: a line that is sent again replaces the one before."""
    summary: str = "{}"

    @property
    def history(self):
        return [json.loads(self.lines[offset]) for offset in sorted(self.lines)]

    @property
    def episodes(self):
        return [row["episode"] for row in self.history if "score/mean" in row]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = gzip.decompress(body) if self.headers.get("Content-Encoding") == "gzip" else body
        self.server.requests += 1
        reply = json.dumps({} if self.server.down else self.server.route(self.path, body)).encode()
        self.send_response(503 if self.server.down else 200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    do_GET = do_PUT = do_POST

    def log_message(self, *_):
        pass


class WandbServer(ThreadingHTTPServer):
    """Mock server. Set ``down`` to simulate an outage. A sweep agent gets ``sweep`` and ``commands``."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.runs, self.files = defaultdict(LoggedRun), defaultdict(dict)
        self.down, self.requests, self.sweep = False, 0, {}
        self.commands, self.workspaces, self.drafts, self.committed = [], [], [], []
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    @property
    def run(self):
        (only,) = self.runs.values()
        return only

    def download_artifact(self, folder):
        for name, content in self.files[self.committed[-1]].items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
        return folder

    def route(self, path, body):
        if path == "/graphql":
            request = json.loads(body)
            operation = re.search(r"(query|mutation) +(\w+)", request["query"])[2]
            return {"data": self.graphql(operation, request.get("variables") or {})}
        if path.endswith("/file_stream"):
            run, sent = self.runs[path.split("/")[-2]], json.loads(body).get("files") or {}
            if history := sent.get("wandb-history.jsonl"):
                run.lines.update(enumerate(history["content"], history["offset"]))
            run.summary = sent.get("wandb-summary.json", {"content": [run.summary]})["content"][-1]
        elif path.startswith("/put/"):
            owner, _, name = path.removeprefix("/put/").partition("/")
            self.files[owner][name] = body
        return {}

    def graphql(self, operation, variables):
        for answer in (self._answer_runs, self._answer_artifacts, self._answer_others):
            if reply := answer(operation, variables):
                return reply
        return {}

    def _target(self, owner, name):
        return {"name": name, "uploadUrl": f"{self.url}/put/{owner}/{name}", "uploadHeaders": []}

    def _answer_runs(self, operation, variables):
        match operation:
            case "UpsertBucket":
                name = variables.get("name") or variables["id"]
                fields = self.runs[name].fields
                fields |= {key: value for key, value in variables.items() if value is not None}
                project = {"id": "project", "name": fields["project"], "entity": OWNER}
                bucket = {"id": name, "name": name, "project": project, "sweepName": fields.get("sweep")}
                return {"upsertBucket": {"bucket": bucket | {"displayName": fields.get("displayName")}}}
            case "RunResumeStatus":
                run = self.runs.get(variables["name"])
                known = run and run.fields["project"] == variables["project"]
                bucket = self._progress(variables["name"], run) if known else None
                return {
                    "model": {
                        "id": "project",
                        "name": variables["project"],
                        "entity": OWNER,
                        "bucket": bucket,
                    }
                }
            case "CreateRunFiles":
                targets = [self._target(variables["run"], name) for name in variables["files"]]
                return {"createRunFiles": {"runID": variables["run"], "files": targets, "uploadHeaders": []}}

    def _progress(self, name, run):
        counts = {"historyLineCount": len(run.lines), "logLineCount": 0, "eventsLineCount": 0}
        tails = {"historyTail": json.dumps(list(map(json.dumps, run.history[-1:]))), "eventsTail": "[]"}
        state = {"summaryMetrics": run.summary, "config": run.fields["config"], "wandbConfig": '{"t": {}}'}
        return {"id": name, "name": name, **counts, **tails, **state}

    def _answer_artifacts(self, operation, variables):
        match operation:
            case "ArtifactType":
                return {"project": {"artifact": None}}
            case "CreateArtifact":
                self.drafts.append(variables["input"])
                draft = {"id": f"artifact{len(self.drafts)}", "state": "PENDING", "artifactSequence": {}}
                return {"createArtifact": {"artifact": draft}}
            case "CreateArtifactManifest":
                manifest = {"id": "manifest", "file": self._target("manifests", variables["artifactID"])}
                return {"createArtifactManifest": {"artifactManifest": manifest}}
            case "CreateArtifactFiles":
                edges = [
                    {
                        "node": self._target(file["artifactID"], file["name"])
                        | {"artifact": {"id": file["artifactID"]}}
                    }
                    for file in variables.get("input", variables)["artifactFiles"]
                ]
                return {"createArtifactFiles": {"files": {"edges": edges}}}
            case "CommitArtifact":
                self.committed.append(variables["artifactID"])
                return {"commitArtifact": {"artifact": {"id": variables["artifactID"], "digest": "digest"}}}

    def _answer_others(self, operation, variables):
        match operation:
            case "Viewer" | "GetViewer" | "GetDefaultEntity":
                names = {"entity": OWNER["name"], "username": OWNER["name"]}
                return {"viewer": {"id": "user", "flags": "{}", "teams": {"edges": []}, **names}}
            case "SweepWithRuns":
                sweep = {"id": "sweep", "name": variables["sweep"], "state": "RUNNING", "runs": {"edges": []}}
                return {"project": {"sweep": sweep | {"config": json.dumps(self.sweep)}}}
            case "CreateAgent":
                return {"createAgent": {"agent": {"id": "agent"}}}
            case "Heartbeat":
                commands, self.commands = self.commands, []
                return {"agentHeartbeat": {"agent": {"id": "agent"}, "commands": json.dumps(commands)}}
            case "UpsertView2":
                self.workspaces.append(variables)
                view = {"id": "view", "name": variables["name"], "updatedAt": "2030-01-01T00:00:00"}
                return {"upsertView": {"view": view, "inserted": True}}
