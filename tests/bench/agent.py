"""Measures the agent on a real node, and prints the tables of docs/performance.md."""

import contextlib
import json
import os
import signal
import socket
import statistics
import subprocess
import sys
import threading
import time
from pathlib import Path

from support import debian
from support.agents import eventually
from support.cluster import Cluster, apply, deployment, install_chart, kubectl, running_pods
from support.commands import covtrace
from support.programs import COVTRACE
from support.targets import children_of

PROCESSES, SETTLING, SCRAPE_INTERVAL = 50, 45, 15
WINDOW, RESTARTS = int(os.getenv("WINDOW", "120")), int(os.getenv("RESTARTS", "500"))
# The level, the sources and the number of workloads. t_*.c holds Redis's commands.
FLEETS = {
    "functions": ("function", "*", 1),
    "lines": ("line", "*/t_*.c", 1),
    "restarts": ("function", "*/t_*.c", 5),
}
MEGABYTE = 1e6
REQUESTS = b"SET key value\r\nLPUSH list a\r\nLPOP list\r\nZADD scores 1 a\r\nGET key\r\n" * 2000


class Fleet:
    """Redis in 50 pods, spread over some workloads, recorded and profiled at 19 Hz."""

    def __init__(self, agent_pod, agent, level, sources, workloads):
        self.agent_pod, self.agent, self.level, self.workloads = agent_pod, agent, level, workloads
        began = time.monotonic()
        annotations = {
            "covtrace/profile": "19",
            "covtrace/level": level,
            "covtrace/include": sources,
        }
        for number in range(workloads):
            labels = {"covtrace/record": "true", "fleet": "redis"}
            objects = deployment(f"redis{number}", PROCESSES // workloads, labels, annotations)
            container = objects["spec"]["template"]["spec"]["containers"][0]
            container["args"] = ["--protected-mode", "no", "--save", ""]
            apply(objects)
        self.pods = running_pods("fleet=redis", PROCESSES)
        self.from_start = sum(row["from_start"] for row in self.targets())
        self.start_time = time.monotonic() - began

    def targets(self):
        def all_of_them():
            rows = self.agent.targets("recording")
            return len(rows) == PROCESSES and rows

        return eventually(all_of_them, "every process to be recorded")

    def remove(self):
        kubectl("delete", "deployments", "--all")
        pid = self.agent_pod.pid()
        eventually(lambda: not children_of(pid), "the workers and their keepers to end")

    @contextlib.contextmanager
    def load(self):
        """Keeps one replica after another busy."""
        done = threading.Event()

        def work():
            while not done.is_set():
                for pod in self.pods:
                    with socket.create_connection((pod.address, 6379)) as connection:
                        connection.sendall(REQUESTS + b"QUIT\r\n")
                        connection.makefile("rb").read()

        thread = threading.Thread(target=work)
        thread.start()
        yield
        done.set()
        thread.join()

    def scrape_for(self, seconds):
        for _ in range(seconds // SCRAPE_INTERVAL):
            time.sleep(SCRAPE_INTERVAL)
            self.agent.get("/metrics")

    def counters(self):
        names = ("agent_cpu_seconds_total", "samples_total")
        return time.monotonic(), *map(self.agent.metric, names)

    def memory(self):
        """That of its processes, and that of its container as the kubelet counts it."""
        summary = json.loads(kubectl("get", "--raw=/api/v1/nodes/node1/proxy/stats/summary"))
        (pod,) = (pod for pod in summary["pods"] if pod["podRef"]["name"] == self.agent_pod.name)
        sizes = self.agent.metric("agent_memory_bytes"), pod["memory"]["workingSetBytes"]
        return " | ".join(f"{size / MEGABYTE:.1f} MB" for size in sizes)

    def descriptors(self):
        pid = self.agent_pod.pid()
        return sum(len(os.listdir(f"/proc/{each}/fd")) for each in [pid, *children_of(pid)])


def measure_settled(fleet):
    with fleet.load():
        fleet.scrape_for(SETTLING)
        before = fleet.counters()
        fleet.scrape_for(WINDOW)
        after = fleet.counters()
    seconds, used, samples = (new - old for old, new in zip(before, after, strict=True))
    probes = fleet.agent.metric("probes") / fleet.workloads
    print(
        f"| {fleet.level} | {fleet.workloads} | {probes:,.0f} | {fleet.start_time:.0f} s "
        f"| {fleet.from_start} | {samples / seconds:.0f} | {used / seconds:.2%} "
        f"| {fleet.memory()} |",
        flush=True,
    )


def measure_restarts(fleet):
    print("\n| Restarts | Armed before the start | Processes | Container | Open files |")
    from_start = 0
    for restarts in range(0, RESTARTS + 1, PROCESSES):
        if restarts % 100 == 0:
            time.sleep(SCRAPE_INTERVAL)
            print(
                f"| {restarts} | {from_start} | {fleet.memory()} | {fleet.descriptors()} |",
                flush=True,
            )
        if restarts == RESTARTS:
            break
        pids = [row["pid"] for row in fleet.targets()]
        for pid in pids:
            os.kill(pid, signal.SIGKILL)
        eventually(lambda old=pids: not any(Path(f"/proc/{p}").exists() for p in old), "the exits")
        from_start += sum(row["from_start"] for row in fleet.targets())
    print(f"Unobserved functions: {fleet.agent.metric('functions', 'unobserved'):.0f}")
    print(covtrace("collect", "redis0", "-o", Path.home() / "redis.db").stdout)


def measure_start_up():
    """What the libraries would add to every command if they were not loaded on demand."""
    print("| Loaded at the start | covtrace --help |")
    for library in ("", "libmicrohttpd.so.12", "libcurl.so.4"):
        times = []
        for _ in range(200):
            began = time.perf_counter()
            subprocess.run([COVTRACE, "--help"], capture_output=True, env={"LD_PRELOAD": library})
            times.append(time.perf_counter() - began)
        print(f"| {library or 'neither'} | {statistics.median(times) * 1000:.1f} ms |")


def main(parts):
    if "start-up" in parts:
        measure_start_up()
    chosen = [name for name in FLEETS if name in parts]
    if not chosen:
        return
    cluster = Cluster(debian.redis())
    try:
        agent_pod, agent = install_chart()
        print("| Level | Workloads | Probes in each | All running after | From the start ", end="")
        print("| Samples a second | CPU | Processes | Container |", flush=True)
        for name in chosen:
            fleet = Fleet(agent_pod, agent, *FLEETS[name])
            measure_settled(fleet)
            if name == "restarts" and RESTARTS:
                measure_restarts(fleet)
            fleet.remove()
    finally:
        cluster.stop_agents()
        for log in sorted(Path("/var/log/pods").glob("covtrace_*/agent/*.log")):
            print(f"The agent's log {log.name}:\n{log.read_text()}", file=sys.stderr)


if __name__ == "__main__":
    main(sys.argv[1:] or ["start-up", *FLEETS])
