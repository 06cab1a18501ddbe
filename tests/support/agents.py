"""Agents outside a cluster, containers beside them, and a client of any agent's HTTP server."""

import contextlib
import http.client
import http.server
import json
import os
import re
import signal
import threading
import time
from pathlib import Path

from support.commands import TIMEOUT, wait_until
from support.containers import OWN_PIDS, make_image
from support.ports import ReservedPort
from support.programs import COVTRACE, build
from support.targets import PIPES, Target, children_of, frozen, thread_states

TOKEN = "a-token-for-the-tests"
POD_UID = "0a1b2c3d-0000-4000-8000-123456789abc"


def eventually(condition, what):
    """As wait_until, for conditions that cost too much to be asked all the time."""
    deadline = time.monotonic() + TIMEOUT
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.2)
    return result


def http_get(host, port, path, headers=(), method="GET"):
    """Returns the status and the body; the status is None if nothing listens."""
    connection = http.client.HTTPConnection(host, port, timeout=TIMEOUT)
    try:
        connection.request(method, path, headers=dict(headers))
        response = connection.getresponse()
        return response.status, response.read()
    except ConnectionRefusedError:
        return None, b""
    finally:
        connection.close()


class AgentClient:
    def __init__(self, host, port, token):
        self.host, self.port, self.token = host, port, token

    def request(self, path, token=None, method="GET"):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        return http_get(self.host, self.port, path, headers, method)

    def get(self, path):
        status, body = self.request(path, self.token)
        assert status == 200, (status, body)
        return body

    def is_ready(self):
        return self.request("/readyz")[0] == 200

    def targets(self, state=None):
        return [row for row in json.loads(self.get("/targets")) if state in (None, row["state"])]

    def recordings(self):
        return json.loads(self.get("/recordings"))

    def gaps(self, **about):
        """The causes on the pages of the journal that have these members."""
        pages = json.loads(self.get("/gaps"))["pages"]
        return {cause for page in pages if about.items() <= page.items() for cause in page["gaps"]}

    def metric(self, name, *labels):
        """The sum of the series that have all the labels, such as 'state="hit"'."""
        rows = re.findall(rf"^covtrace_{name}({{.*}})? (\S+)$", self.get("/metrics").decode(), re.M)
        return sum(float(value) for own, value in rows if all(label in own for label in labels))


class Agent(AgentClient):
    """covtrace agent on loopback, in a pid namespace where it sees only the test's containers."""

    def __init__(self, spawn, *options, wait=True):
        self.reserved = ReservedPort()
        super().__init__("127.0.0.1", self.reserved.number, TOKEN)
        self.spawn = spawn
        Path("token").write_text(f"{TOKEN}\n")
        # The namespace outlives each agent, as a pod's does.
        self.pod = spawn(*OWN_PIDS, build("pause.c"))
        (self.first,) = wait_until(lambda: children_of(self.pod.pid), "the namespace")
        wait_until(lambda: Path(f"/proc/{self.first}/comm").read_text() == "pause\n", "its mounts")
        self.options = options
        self.start(wait)

    def start(self, wait=True):
        enter = ["nsenter", f"--target={self.first}", "--pid", "--mount", "--wd"]
        own = ["--token-file=token", "--data=data", f"--port={self.port}", *self.options]
        environment = {"PATH": os.environ["PATH"]}
        with open("agent.log", "a") as log:
            self.process = self.spawn(*enter, COVTRACE, "agent", *own, stderr=log, env=environment)
        (self.pid,) = wait_until(lambda: children_of(self.process.pid), "the agent")
        eventually(self.is_ready if wait else lambda: self.request("/healthz")[0], "the agent")

    def stop(self):
        os.kill(self.pid, signal.SIGTERM)
        assert self.process.wait(TIMEOUT) == 0, self.log()

    @contextlib.contextmanager
    def stalled(self):
        """nsenter stops when its child does, and must be woken too."""
        with frozen(self.pid):
            wait_until(lambda: thread_states(self.process.pid) == {"T"}, "nsenter to stop")
            yield
        self.process.send_signal(signal.SIGCONT)

    def log(self):
        return Path("agent.log").read_text()

    def workers(self):
        """The oldest comes first."""
        names = {pid: Path(f"/proc/{pid}/comm").read_text() for pid in children_of(self.pid)}
        return [pid for pid, name in names.items() if name == "covtrace-worker\n"]

    def fetch(self, container):
        """Saves a container's recording as covtrace.db."""
        (row,) = (row for row in self.recordings() if row["container"] == container)
        Path("covtrace.db").write_bytes(self.get(f"/recordings/{row['id']}"))


class PodContainer(Target):
    """A program beside an agent, started as the kubelet has a container of that name started."""

    def __init__(self, agent, name, program, wanted=True, runs=True):
        log = Path(f"pods/{POD_UID}/containers/{name}/0123abcd")
        log.parent.mkdir(parents=True, exist_ok=True)
        log.touch()
        if not Path(name).exists():
            make_image(name, program)
        earlier = {row.get("pid") for row in agent.targets()} if wanted else None
        self.process = agent.spawn(build("runtime.c"), agent.first, name, log, **PIPES)
        self.pid = int(self.process.stdout.readline())
        if not runs:
            return
        if wanted:
            eventually(lambda: {row["pid"] for row in agent.targets("starting")} - earlier, name)
        assert self.ask("") == "ready"


class StandIn(http.server.ThreadingHTTPServer):
    """A server on loopback that keeps each request, and asks `answer` for a status and a body."""

    def __init__(self, answer):
        self.requests = requests = []

        class Handler(http.server.BaseHTTPRequestHandler):
            def respond(self):
                self.body = self.rfile.read(int(self.headers["Content-Length"] or 0))
                requests.append(self)
                status, body = answer(self)
                self.send_response(status)
                self.end_headers()
                self.wfile.write(body)

            do_GET = do_POST = respond

        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *failure):
        self.shutdown()
        self.server_close()
