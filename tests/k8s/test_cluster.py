"""The chart and the sidecar on a real node. The tests tell one story, and run in this order."""

import contextlib
import gzip
import json
import os
import re
import signal
import sqlite3
import urllib.parse
from pathlib import Path

import pytest
from support.agents import eventually, http_get
from support.cluster import (
    Cluster,
    apply,
    deployment,
    install_chart,
    kubectl,
    list_agents,
    run,
    running_agent,
    running_pods,
)
from support.commands import covtrace
from support.coverage import check_lines, expectations, read_coverage
from support.gaps import Period
from support.programs import ROOT
from support.targets import changed_bytes, frozen

DEPLOY = ROOT / "deploy"
VOLUME = Path("/run/recordings")
RECORD = {"covtrace/record": "true"}


class Shop:
    """Three labelled replicas beside an unlabelled pod, and all that they have been sent."""

    def __init__(self):
        VOLUME.mkdir()
        run("mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", VOLUME)
        self.agent_pod, self.agent = install_chart(f"dataPath={VOLUME}", "profiles.interval=2s")
        apply(deployment("shop", 3, RECORD, {"covtrace/profile": "99"}), deployment("other", 1, {}))
        (self.bystander,) = running_pods("app=other", 1)
        self.sent = {"start"}
        self.settle()

    def settle(self, without=()):
        self.pods = running_pods("app=shop", 3, without=without)
        names = {pod.name for pod in self.pods}
        eventually(lambda: names == set(self.recorded()), "the replicas to be recorded")

    def recorded(self):
        rows = self.agent.targets("recording")
        return {row["pod"]: row for row in rows if row["workload"] == "shop"}

    def recording_id(self):
        (row,) = (row for row in self.agent.recordings() if row["workload"] == "shop")
        return row["id"]

    def send(self, pod, command):
        pod.ask(command)
        self.sent.add(command)

    def replace(self, pod):
        kept = {each.name for each in self.pods}
        kubectl("delete", "pod", pod.name, "--wait=false")
        self.settle(without=[pod.name])
        return next(each for each in self.pods if each.name not in kept)

    @contextlib.contextmanager
    def without_agent(self):
        pid = self.agent_pod.pid()
        patch = '{"spec": {"template": {"spec": {"nodeSelector": {"absent": %s}}}}}'
        kubectl("patch", "-ncovtrace", "daemonset/covtrace", "-p", patch % '"true"')
        eventually(lambda: not Path(f"/proc/{pid}").exists(), "the agent to end")
        yield
        kubectl("patch", "-ncovtrace", "daemonset/covtrace", "-p", patch % "null")
        self.agent_pod, self.agent = running_agent([self.agent_pod.name])
        self.settle()

    def check(self):
        covtrace("collect", "shop")
        check_lines("service.c", self.sent)


@pytest.fixture(scope="module")
def cluster():
    cluster = Cluster()
    yield cluster
    cluster.stop_agents()


@pytest.fixture(scope="module")
def shop(cluster):
    return Shop()


def processes_by_start():
    query = "SELECT from_start, sum(count) FROM processes GROUP BY from_start"
    return dict(sqlite3.connect("covtrace.db").execute(query))


def test_the_report_is_the_union_over_replicas_and_restarts(shop):
    assert all(row["from_start"] for row in shop.recorded().values())
    for pod, command in zip(shop.pods, ["browse", "order", "refund"], strict=True):
        shop.send(pod, command)
    shop.bystander.ask("secret")
    assert changed_bytes(shop.bystander.pid()) == 0 < changed_bytes(shop.pods[0].pid())

    replacement = shop.replace(shop.pods[0])
    assert shop.recorded()[replacement.name]["from_start"]
    shop.send(replacement, "review")
    with shop.without_agent():
        apply(deployment("late", 1, RECORD))
        running_pods("app=late", 1)
        with Period() as unwatched:
            shop.pods[0].ask("secret")
    assert not any(row["from_start"] for row in shop.recorded().values())
    shop.send(shop.pods[1], "search")
    shop.bystander.ask("secret")

    shop.check()
    assert "the agent was down" in unwatched.causes()
    assert processes_by_start() == {True: 4, False: 3}
    assert changed_bytes(shop.bystander.pid()) == 0
    assert all(pod.container["restartCount"] == 0 for pod in shop.pods)


def test_nothing_is_not_hit_until_a_start_has_been_watched(shop):
    def starts():
        rows = shop.agent.targets("recording")
        return [row["from_start"] for row in rows if row["workload"] == "late"]

    (pod,) = running_pods("app=late", 1)
    assert eventually(starts, "the late pod") == [False]
    pod.ask("browse")
    assert "no start of container app was watched" in covtrace("collect", "late").stdout
    assert set(read_coverage().lines("service.c").values()) == {True}
    pod.send("crash")
    eventually(lambda: starts() == [True], "the restart")
    pod.ask("order")
    assert covtrace("collect", "late").stdout.startswith("This recording has gaps")
    check_lines("service.c", {"start", "browse", "crash", "order"})
    kubectl("delete", "deployment/late", "--wait=false")


def test_a_restarted_container_is_armed_before_it_starts(shop):
    pod = shop.pods[0]
    old = shop.recorded()[pod.name]["pid"]
    assert pod.send("crash") == ""
    shop.sent.add("crash")
    eventually(lambda: shop.recorded().get(pod.name, {}).get("pid", old) != old, "the restart")
    assert shop.recorded()[pod.name]["from_start"]
    shop.check()


def test_a_command_that_is_run_in_a_container_is_recorded(shop):
    kubectl("exec", shop.pods[1].name, "--", "/app/server", "migrate")
    kubectl("exec", shop.bystander.name, "--", "/app/server", "secret")
    shop.sent.add("migrate")
    shop.check()


def test_prometheus_scrapes_it_and_pprof_is_served(shop, spawn):
    # Debian's Prometheus is built without Kubernetes discovery.
    targets = [{"targets": [f"{shop.agent.host}:{shop.agent.port}"]}]
    job = {"job_name": "covtrace", "scrape_interval": "1s", "static_configs": targets}
    Path("prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
    options = ["--web.listen-address=127.0.0.1:9090", "--storage.tsdb.path=series"]
    spawn("prometheus", "--config.file=prometheus.yml", *options)
    run("promtool", "check", "metrics", input=shop.agent.get("/metrics").decode())

    profile = f"/pprof/{shop.recording_id()}"
    eventually(
        lambda: shop.pods[1].ask("burn") or b"burn" in unzip(shop.agent, profile), "a profile"
    )

    def query(expression):
        path = f"/api/v1/query?query={urllib.parse.quote(expression)}"
        status, body = http_get("127.0.0.1", 9090, path)
        rows = json.loads(body)["data"]["result"] if status == 200 else []
        return [float(row["value"][1]) for row in rows]

    shop.check()
    hit = len(read_coverage().hit_lines())
    lines = 'covtrace_lines{workload="shop",state="hit"}'
    eventually(lambda: query(lines) == [hit], "Prometheus to have the coverage")
    assert query('covtrace_processes{workload="shop"}') == [3]
    for name in ("probes_armed", "traps_total", "agent_cpu_seconds_total", "agent_memory_bytes"):
        assert max(query(f"covtrace_{name}")) > 0
    assert shop.agent.request("/targets")[0] == shop.agent.request(profile)[0] == 401


def unzip(agent, path):
    status, body = agent.request(path, agent.token)
    return gzip.decompress(body) if status == 200 else b""


def test_it_outlasts_the_api_server(cluster, shop):
    cluster.stop("kube-apiserver")
    eventually(lambda: not shop.agent.metric("api_connected"), "the agent to notice")
    shop.send(shop.pods[2], "export")
    assert shop.agent.is_ready() and len(shop.recorded()) == 3
    cluster.start_api_server()
    cluster.await_api_server()
    eventually(lambda: shop.agent.metric("api_connected"), "the agent to reconnect")
    shop.check()
    assert running_agent()[0].container["restartCount"] == 0


def test_a_full_disk_loses_nothing(shop):
    stored = VOLUME / f"{shop.recording_id()}.db"

    def is_stored():
        lines = read_coverage(stored).lines("service.c")
        return expectations("service.c", shop.sent).items() <= lines.items()

    eventually(is_stored, "a checkpoint")
    with contextlib.suppress(OSError):
        (VOLUME / "filler").write_bytes(bytes(2 << 20))
    shop.pods[0].ask("import")
    eventually(lambda: shop.agent.metric("checkpoint_failures_total"), "a checkpoint to fail")
    assert is_stored()
    shop.sent.add("import")
    assert "No space left" in covtrace("collect", "shop").stderr
    check_lines("service.c", shop.sent)
    (VOLUME / "filler").unlink()
    eventually(is_stored, "the checkpoint that failed")


def test_collect_names_an_agent_that_does_not_answer(shop):
    Path("covtrace.db").write_text("earlier")
    with frozen(shop.agent_pod.pid()):
        refusal = covtrace("collect", "shop", "--timeout=3s", status=1).stderr
    assert f"agent covtrace/{shop.agent_pod.name} on node node1 did not answer" in refusal
    assert Path("covtrace.db").read_text() == "earlier"
    assert "the agents know the workload shop" in covtrace("collect", "shoe", status=1).stderr


def test_a_pod_that_is_not_recorded_leaves_nothing_called_not_hit(shop):
    pod = shop.pods[0]
    kubectl("annotate", "pod", pod.name, "covtrace/level=lines")
    eventually(lambda: pod.name not in shop.recorded() and len(shop.recorded()) == 2, "the refusal")
    assert changed_bytes(running_pods("app=shop", 3)[0].pid()) == 0
    assert "covtrace/level is 'lines'" in covtrace("collect", "shop", status=1).stderr
    covtrace("collect", "deployment/shop", "--partial")
    assert set(read_coverage().lines("service.c").values()) == {True}
    kubectl("annotate", "pod", pod.name, "covtrace/level-")
    shop.settle()
    shop.check()
    assert "a pod that opted in was refused" in covtrace("report").stdout


def test_uninstalling_leaves_the_targets_running_and_restored(shop):
    pids = [pod.pid() for pod in shop.pods]
    assert all(map(changed_bytes, pids))
    shop.send(shop.pods[0], "archive")
    agent, stored = shop.agent_pod.pid(), VOLUME / f"{shop.recording_id()}.db"
    run("helm", "uninstall", "covtrace", "-ncovtrace")
    eventually(lambda: not Path(f"/proc/{agent}").exists(), "the agent to end")
    assert [changed_bytes(pid) for pid in pids] == [0, 0, 0]
    for pod in shop.pods:
        pod.ask("secret")
    assert [pod.pid() for pod in shop.pods] == pids
    check_lines("service.c", shop.sent, read_coverage(stored))
    eventually(lambda: not kubectl("get", "pods", "-ncovtrace", "-oname"), "its pod to go")
    assert covtrace("collect", "shop", status=1).stderr.count("node node1 has no agent") == 3


def test_the_sidecar_passes_the_same_check(cluster):
    kubectl("create", "namespace", "store")
    kubectl(
        "create", "-nstore", "secret", "generic", "covtrace", f"--from-literal=token={'s' * 32}"
    )
    kubectl("apply", "-nstore", "-f", DEPLOY / "sidecar.yaml")
    apply(deployment("other", 1, {}))
    (pod,), (bystander,) = running_pods("app=shop", 1, "store"), running_pods("app=other", 1)
    sidecar = pod.agent("store")

    def recorded(from_start):
        rows = sidecar.targets("recording") if sidecar.is_ready() else []
        return [row["pid"] for row in rows if row["from_start"] == from_start]

    first = eventually(lambda: recorded(True), "the container")
    pod.ask("browse")
    bystander.ask("secret")
    pod.send("crash")
    eventually(lambda: recorded(True) not in ([], first), "the restarted container")
    pod.ask("order")

    (agent,) = list_agents()
    status = Path(f"/proc/{agent}/status").read_text()
    assert int(re.search(r"CapEff:\s(\w+)", status)[1], 16) == 1 << 39 | 1 << 38 | 1 << 19
    assert not Path(f"/proc/{agent}/root/var/run/secrets").exists()
    os.kill(agent, signal.SIGTERM)
    eventually(lambda: not Path(f"/proc/{agent}").exists(), "the sidecar to end")
    eventually(lambda: recorded(False), "the restarted sidecar")
    pod.ask("refund")

    covtrace("collect", "shop", "-nstore", "--agent-namespace=none")
    check_lines("service.c", {"start", "browse", "crash", "order", "refund"})
    assert processes_by_start() == {True: 2, False: 1}
    app = running_pods("app=shop", 1, "store")[0].pid()
    assert changed_bytes(bystander.pid()) == 0 < changed_bytes(app)
    cluster.stop_agents()
    assert changed_bytes(app) == 0
    pod.ask("secret")


def test_the_plain_manifests_are_the_chart(cluster):
    assert run(DEPLOY / "render") == (DEPLOY / "daemonset.yaml").read_text(), "run make manifests"
    run("helm", "lint", "--strict", "--kube-version=1.34.0", DEPLOY / "chart")
    apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "covtrace"}})
    kubectl("apply", "--dry-run=server", "--validate=strict", "-f", DEPLOY / "daemonset.yaml")
