"""The agent without a cluster: its limits, failures and profiles. tests/k8s has the rest."""

import gzip
import os
import signal
import socket
import urllib.parse
from pathlib import Path

import pytest
from support.agents import TOKEN, Agent, PodContainer, StandIn, eventually, frozen, http_get
from support.commands import TIMEOUT, covtrace, wait_until
from support.coverage import check_lines, read_coverage
from support.gaps import Period, read_gaps
from support.profiles import pprof
from support.programs import build
from support.targets import changed_bytes, suspend, thread_states

pytestmark = pytest.mark.root
SIDECAR = ("--workload=shop", "--container=app")


@pytest.fixture
def start_agent(spawn):
    """Starts an Agent, and ends it in order: a keeper must not be killed while it closes links."""
    started = []
    yield lambda *options: started.append(Agent(spawn, *options)) or started[-1]
    for agent in started:
        if agent.process.poll() is None:
            agent.stop()


def stored():
    return list(Path("data").glob("*.db"))


def stored_hit(function):
    return any(read_coverage(path).functions.get(function) for path in stored())


def test_only_the_named_container_is_recorded(start_agent):
    agent = start_agent(*SIDECAR, "--set=functions= first ,second\n")
    app = PodContainer(agent, "app", build("server.c"))
    other = PodContainer(agent, "other", build("server.c"), wanted=False)
    app.ask("first")
    other.ask("second")
    (row,) = eventually(lambda: agent.targets("recording"), "the target")
    assert (row["container"], row["name"], row["from_start"]) == ("app", "server", True)
    assert changed_bytes(other.pid) == 0 < changed_bytes(app.pid)
    agent.fetch("app")
    assert read_coverage().functions == {"first": True, "second": False}
    assert b"STEP()" not in Path("covtrace.db").read_bytes()
    assert not read_gaps()
    agent.stop()
    assert changed_bytes(app.pid) == 0


def test_branches_are_the_union_over_restarts(start_agent):
    agent = start_agent(*SIDECAR, "--set=branches=true", "--set=functions=obey")

    def edges_after(command):
        app = PodContainer(agent, "app", build("server.c", "gcc -O0"))
        app.ask(command)
        app.finish()
        agent.fetch("app")
        rows = covtrace("report", "--format", "lcov").stdout.splitlines()
        return [row.split(",")[-1] for row in rows if row.startswith("BRDA:")][:2]

    assert sorted(edges_after("first")) == ["0", "1"]
    assert edges_after("second") == ["1", "1"]


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_a_restart_harms_nothing_and_its_time_is_a_gap(start_agent, ending):
    agent = start_agent(*SIDECAR)
    app = PodContainer(agent, "app", build("server.c"))
    app.ask("first")
    os.kill(agent.pid, ending)
    agent.process.wait(TIMEOUT)
    eventually(lambda: stored_hit("first") and not changed_bytes(app.pid), "the worker's end")
    with Period() as unwatched:
        app.ask("fork")
        PodContainer(agent, "app", build("server.c"), wanted=False).finish()
    agent.start()
    eventually(lambda: agent.targets("recording"), "the target")
    app.ask("second")
    agent.fetch("app")
    check_lines("server.c", {"start", "first", "second"})
    causes = {"the agent was down", "container app ran while it was not armed"}
    assert unwatched.causes() == causes
    assert covtrace("report", "--never-run").stdout.startswith("This recording has gaps")
    assert "2 gaps" in covtrace("report", "--format=lcov").stderr
    agent.stop()
    assert unwatched.causes(*stored()) == causes


def test_a_container_that_a_stalled_agent_misses_is_a_gap(start_agent):
    agent = start_agent(*SIDECAR)
    PodContainer(agent, "app", build("server.c")).finish()
    with agent.stalled():
        missed = PodContainer(agent, "app", build("server.c"), wanted=False)
        with Period() as unwatched:
            missed.ask("first")
        missed.finish()
    eventually(lambda: agent.gaps(), "the agent to notice")
    agent.fetch("app")
    assert unwatched.causes() == {"a process ended before the agent could tell whose it was"}


def test_a_container_waits_for_a_slow_worker_but_not_for_ever(start_agent):
    def create():
        container = PodContainer(agent, "app", build("server.c"), runs=False)
        eventually(lambda: agent.targets("arming"), "the container to be found")
        wait_until(lambda: thread_states(container.pid) == {"t"}, "the gate")
        return container

    agent = start_agent(*SIDECAR)
    (worker,) = agent.workers()
    with frozen(worker):
        app = create()
        app.process.stdin.write("\n")
    assert app.process.stdout.readline() == "ready\n"
    assert eventually(lambda: agent.targets("recording"), "the target")[0]["from_start"]
    app.finish()
    with frozen(worker):
        assert create().ask("") == "ready"


def test_a_worker_that_hangs_or_dies_holds_up_no_other(start_agent):
    agent = start_agent(*SIDECAR, "--container=second")
    app = PodContainer(agent, "app", build("server.c"))
    app.ask("first")
    eventually(lambda: stored_hit("first"), "a checkpoint")
    victim = agent.workers()[0]
    suspend(victim)
    PodContainer(agent, "second", build("server.c")).ask("second")
    agent.fetch("second")
    check_lines("server.c", {"start", "second"})
    with Period() as unstored:
        app.ask("second")
    os.kill(victim, signal.SIGKILL)
    eventually(lambda: agent.metric("worker_failures_total") == 1, "the failure")
    eventually(lambda: len(agent.targets("recording")) == 2, "the new worker")
    app.ask("fork")
    agent.fetch("app")
    check_lines("server.c", {"start", "first", "fork"})
    assert "a worker ended before it had stored its hits" in unstored.causes()


def test_a_program_over_the_probe_limit_runs_untouched(start_agent):
    agent = start_agent(*SIDECAR, "--probe-limit=5")
    app = PodContainer(agent, "app", build("server.c"))
    assert app.ask("first") == "ok" and changed_bytes(app.pid) == 0
    (row,) = eventually(lambda: [row for row in agent.recordings() if "problem" in row], "news")
    assert "has room for 5 more" in row["problem"]
    assert agent.request(f"/recordings/{row['id']}", TOKEN)[0] == 503
    assert "a program could not be planned" in agent.gaps(container="app")


def test_the_limits_on_disk_and_recordings(start_agent):
    agent = start_agent(*SIDECAR, "--container=second", "--disk-limit=1k", "--recording-limit=1")
    PodContainer(agent, "app", build("server.c")).ask("first")
    eventually(lambda: "is at its --disk-limit" in agent.log(), "the refusal")
    assert not stored()
    agent.fetch("app")
    check_lines("server.c", {"start", "first"})
    over = PodContainer(agent, "second", build("server.c"), wanted=False)
    eventually(lambda: agent.gaps(container="second"), "the container that is over the limit")
    (row,) = agent.targets("failed")
    assert row["container"] == "second" and "--recording-limit" in row["problem"]
    assert changed_bytes(over.pid) == 0


def test_the_limit_on_memory_ends_workers_and_not_the_agent(start_agent):
    agent = start_agent(*SIDECAR, "--memory-limit=1Mi")
    eventually(lambda: agent.metric("worker_failures_total") >= 2, "two attempts")
    eventually(lambda: agent.targets("failed") and not agent.metric("recording_up"), "a pause")
    agent.stop()


def test_damaged_recordings_are_kept_and_old_ones_only_if_asked(start_agent):
    agent = start_agent(*SIDECAR)
    PodContainer(agent, "app", build("server.c")).finish()
    agent.stop()
    (path,) = stored()
    path.write_text("damaged")
    old, foreign = Path("data", f"{'0' * 20}.db"), Path("data", "notes.db")
    for file in (old, foreign, path):
        file.touch()
        os.utime(file, (0, 0))
    agent.start()
    assert [kept.read_text() for kept in Path("data").glob("*.unreadable")] == ["damaged"]
    assert "a new one begins" in agent.log() and old.exists()
    agent.stop()
    agent.options += ("--retention=30d",)
    agent.start()
    eventually(lambda: not old.exists(), "the old recording to go")
    assert foreign.exists()


def send_raw(agent, request):
    with socket.create_connection((agent.host, agent.port), TIMEOUT) as connection:
        connection.sendall(request)
        return connection.makefile("rb").readline().split()[1].decode()


def test_requests_are_refused(start_agent):
    agent = start_agent(*SIDECAR)
    (row,) = agent.recordings()
    for path in (
        "/targets",
        "/gaps",
        "/recordings",
        f"/recordings/{row['id']}",
        "/pprof/x",
        "/",
        "/metrics/",
    ):
        for token in (None, "wrong", TOKEN[:-1], f"{TOKEN}x"):
            assert agent.request(path, token)[0] == 401
    assert [agent.request(path)[0] for path in ("/healthz", "/readyz", "/metrics")] == [200] * 3
    for path in ("/recordings/../token", f"/recordings/{row['id']}%2f..%2f..%2ftoken", "/token"):
        assert agent.request(path, TOKEN)[0] == 404
    assert agent.request("/recordings", TOKEN, "DELETE")[0] == 405
    head = b"GET /healthz HTTP/1.1\r\nHost: agent\r\n"
    assert send_raw(agent, head + b"Content-Length: 10000000000\r\n\r\n") == "413"
    assert send_raw(agent, head + b"Transfer-Encoding: chunked\r\n\r\n") == "413"
    assert send_raw(agent, head + b"Padding: " + b"x" * 17000 + b"\r\n\r\n") == "431"

    with socket.create_connection((agent.host, agent.port), TIMEOUT) as slow:
        slow.sendall(head + b"Padding: ")

        def is_cut_off():
            assert agent.is_ready()
            try:
                slow.sendall(b"x")
            except ConnectionError:
                return True

        eventually(is_cut_off, "the slow request's end")

    Path("token").write_bytes(b"\xef\xbb\xbf  another-token-for-the-tests\r\n\r\n")
    assert agent.request("/targets", TOKEN)[0] == 401
    assert agent.request("/targets", "another-token-for-the-tests")[0] == 200
    assert http_get("127.0.0.2", agent.port, "/healthz")[0] is None


def test_profiles_are_served_and_pushed_with_bounded_retries(start_agent):
    answers = [503] * 4 + [400, 429, 200]
    Path("headers").write_text("X-Scope-OrgID: team\r\n")
    with StandIn(lambda request: (answers.pop(0) if answers else 200, b"")) as server:
        push = [f"--push-url={server.url}/", "--push-headers=headers", "--profile-interval=2s"]
        agent = start_agent(*SIDECAR, "--node=node1", "--set=profile=99", "--set=level=none", *push)
        app = PodContainer(agent, "app", build("busy.c"))
        eventually(lambda: agent.metric("profiles_pushed_total"), "a push")
        assert agent.metric("profiles_dropped_total") == 2
        assert agent.metric("push_retries_total") == 4
        Path("served.pb.gz").write_bytes(agent.get(f"/pprof/{agent.recordings()[0]['id']}"))
        assert changed_bytes(app.pid) == 0 and app.finish() == "right\n"
        agent.stop()
    bodies = [request.body for request in server.requests]
    assert bodies[0] == bodies[3] != bodies[4] != bodies[5] == bodies[6]
    request = server.requests[6]
    url = urllib.parse.urlsplit(request.path)
    query = dict(urllib.parse.parse_qsl(url.query))
    assert url.path == "/ingest" and request.headers["X-Scope-OrgID"] == "team"
    assert query["name"] == "shop{namespace=default,container=app,node=node1}"
    assert query["format"] == "pprof" and 0 < int(query["from"]) < int(query["until"])
    assert b"busy.c" in gzip.decompress(request.body) and not stored()
    assert " mix" in pprof("-top", "-cum", "served.pb.gz")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ([], "give --node"),
        (["--node=a"], "outside a cluster, give --api"),
        (["--container=app"], "needs --workload"),
        ([*SIDECAR, "--set=levels=line"], "no annotation covtrace/levels"),
        ([*SIDECAR, "--set=level"], "is not NAME=VALUE"),
        ([*SIDECAR, "--disk-limit=1 GB"], "not a size"),
        ([*SIDECAR, "--push-url=file:///etc/passwd"], "--push-url takes the server"),
        ([*SIDECAR, "--token-file=short"], "at least 16 characters"),
        ([*SIDECAR, "--token-file=wide"], "UTF-16"),
    ],
)
def test_bad_options_are_named(options, cause):
    Path("token").write_text(TOKEN)
    Path("short").write_text("hunter2")
    Path("wide").write_text(TOKEN, "utf-16")
    result = covtrace("agent", "--token-file=token", *options, status=None, env={})
    assert result.returncode and cause in result.stderr and "hunter2" not in result.stderr


def test_other_commands_load_no_http_library():
    needed = covtrace("--help", env={"LD_TRACE_LOADED_OBJECTS": "1"}).stdout
    assert "libbpf" in needed and "curl" not in needed and "microhttpd" not in needed
