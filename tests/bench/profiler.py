"""Measures covtrace profile beside perf, and prints the tables of docs/performance.md."""

import ctypes
import os
import resource
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from support import debian
from support.profiles import (
    PYTHON_WORK,
    Profiling,
    fixture,
    run,
    start_perf,
    start_redis,
)
from support.targets import Target

SECONDS = 10
PR_SET_CHILD_SUBREAPER = 36
# Without the last two, perf record spends over a second on the way out.
PERF_DWARF = ("-F", 999, "--call-graph", "dwarf", "--no-bpf-event", "--no-buildid")


@contextmanager
def spawner():
    started = []

    def spawn(*command, **options):
        started.append(subprocess.Popen([*map(str, command)], **options))
        return started[-1]

    try:
        yield spawn
    finally:
        for process in reversed(started):
            process.kill()
            process.wait()


def redis(spawn):
    Path("redis.sock").unlink(missing_ok=True)
    server, load = start_redis(spawn, debian.redis())
    spawn(*load, "-l", stdout=subprocess.DEVNULL)
    return server.pid


def set_going(target):
    target.process.stdin.close()
    return target.pid


TARGETS = {
    "Redis": redis,
    "CPython": lambda spawn: set_going(Target(spawn, sys.executable, "-c", PYTHON_WORK, 1000)),
    "C++": lambda spawn: set_going(Target(spawn, fixture("library.cpp"), 1000)),
}


def children_cpu():
    """perf script leaves its addr2line processes as orphans, whose time counts too."""
    time.sleep(0.2)
    while os.waitpid(-1, os.WNOHANG)[0]:
        continue
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def with_covtrace(spawn, pid, *options):
    profiling = Profiling(spawn, pid, "-F", 999, *options, output="cpu.pb.gz")
    time.sleep(SECONDS)
    stopped = time.monotonic()
    profiling.stop()
    return stopped, "cpu.pb.gz"


def with_perf(spawn, pid, *options):
    perf = start_perf(spawn, pid, *PERF_DWARF)
    time.sleep(SECONDS)
    stopped = time.monotonic()
    perf.send_signal(signal.SIGINT)
    perf.wait()
    with open("perf.txt", "w") as text:
        subprocess.run(
            ["perf", "script", "-i", "perf.data", *options],
            stdout=text,
            stderr=text,
            check=True,
        )
    return stopped, "perf.data"


TOOLS = {
    "covtrace": with_covtrace,
    "perf": with_perf,
    "covtrace, `--no-inline`": lambda spawn, pid: with_covtrace(spawn, pid, "--no-inline"),
    "perf, `--no-inline`": lambda spawn, pid: with_perf(spawn, pid, "--no-inline"),
}


def measure(tool, spawn, pid):
    before = children_cpu()
    stopped, path = tool(spawn, pid)
    wait = time.monotonic() - stopped
    return children_cpu() - before, os.path.getsize(path) / 1000, wait


def compare_tools():
    print("| Target | Tool | CPU time | Bytes | Stop to result |\n|---|---|--:|--:|--:|")
    for target, begin in TARGETS.items():
        with spawner() as spawn:
            pid = begin(spawn)
            for name, tool in TOOLS.items():
                cpu, size, wait = measure(tool, spawn, pid)
                print(f"| {target} | {name} | {cpu:.2f} s | {size:,.0f} kB | {wait:.2f} s |")


def count_whole_stacks():
    print("\n| Target | Samples | Whole stacks |\n|---|--:|--:|")
    for target, begin in TARGETS.items():
        with spawner() as spawn:
            stacks = Profiling(spawn, begin(spawn), "-F", 999, "-d", SECONDS).stacks()
            whole = 100 - stacks.percent(r"\[cut\]")
            print(f"| {target} | {stacks.total():,} | {whole:.2f}% |")


SAMPLERS = {
    "nothing": lambda spawn, pid: None,
    "covtrace, 99 Hz": lambda spawn, pid: Profiling(spawn, pid, "-F", 99),
    "covtrace, 999 Hz": lambda spawn, pid: Profiling(spawn, pid, "-F", 999),
    "perf, 999 Hz": lambda spawn, pid: start_perf(spawn, pid, *PERF_DWARF),
}


def percent_lost(sampler, depth):
    """As a program sees it that does nothing but watch the clock for gaps."""
    with spawner() as spawn:
        target = Target(spawn, fixture("gaps.c"), depth)
        sampler(spawn, target.pid)
        return float(target.finish()) / 1e4


def measure_slowdown():
    print("\n| Frames |", " | ".join(SAMPLERS), "|\n|--:" + "|--:" * len(SAMPLERS) + "|")
    for depth in (20, 100):
        rounds = [[percent_lost(each, depth) for each in SAMPLERS.values()] for _ in range(7)]
        quietest = map(min, zip(*rounds, strict=True))
        print(f"| {depth} |", " | ".join(f"{lost:.2f}%" for lost in quietest), "|")


def main():
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1)
    sys.stdout.reconfigure(line_buffering=True)
    print(run("perf", "--version").strip(), "on Linux", os.uname().release, "\n")
    parts = {"perf": compare_tools, "whole": count_whole_stacks, "slowdown": measure_slowdown}
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for name in sys.argv[1:] or parts:
            parts[name]()


if __name__ == "__main__":
    main()
