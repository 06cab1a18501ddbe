"""Measures covtrace profile beside perf, and prints the tables of docs/performance.md."""

import os
import resource
import signal
import statistics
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

SECONDS = 5
ROUNDS = 3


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
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def with_covtrace(spawn, pid):
    profiling = Profiling(spawn, pid, "-F", 999, output="cpu.pb.gz")
    time.sleep(SECONDS)
    stopped = time.monotonic()
    profiling.stop()
    return stopped, "cpu.pb.gz"


def with_perf(spawn, pid, *script_options):
    perf = start_perf(spawn, pid, "-F", 999, "--call-graph", "dwarf")
    time.sleep(SECONDS)
    stopped = time.monotonic()
    perf.send_signal(signal.SIGINT)
    perf.wait()
    with open("perf.txt", "w") as text:
        subprocess.run(
            ["perf", "script", "-i", "perf.data", *script_options],
            stdout=text,
            stderr=text,
            check=True,
        )
    return stopped, "perf.data"


TOOLS = {
    "covtrace": with_covtrace,
    "perf": with_perf,
    "perf, `--no-inline`": lambda spawn, pid: with_perf(spawn, pid, "--no-inline"),
}


def measure(tool, spawn, pid):
    before = children_cpu()
    stopped, path = tool(spawn, pid)
    return children_cpu() - before, os.path.getsize(path) / 1000, time.monotonic() - stopped


def compare_tools():
    print("| Target | Tool | CPU time | Bytes | Stop to result |\n|---|---|--:|--:|--:|")
    for target, begin in TARGETS.items():
        with spawner() as spawn:
            pid = begin(spawn)
            for name, tool in TOOLS.items():
                rounds = [measure(tool, spawn, pid) for _ in range(ROUNDS)]
                cpu, size, wait = map(statistics.median, zip(*rounds, strict=True))
                print(f"| {target} | {name} | {cpu:.2f} s | {size:,.0f} kB | {wait:.2f} s |")


def count_whole_stacks():
    print("\n| Target | Samples | Whole stacks |\n|---|--:|--:|")
    for target, begin in TARGETS.items():
        with spawner() as spawn:
            stacks = Profiling(spawn, begin(spawn), "-F", 999, "-d", SECONDS).stacks()
            whole = 100 - stacks.percent(r"\[cut\]")
            print(f"| {target} | {stacks.total():,} | {whole:.2f}% |")


def microseconds_lost(spawn, frequency, depth):
    """In each second, as a program sees it that does nothing but watch the clock for gaps."""
    target = Target(spawn, fixture("gaps.c"), depth)
    profiling = frequency and Profiling(spawn, target.pid, "-F", frequency)
    lost = float(target.finish())
    if profiling:
        profiling.wait()
    return lost


def measure_slowdown():
    print("\n| Stack depth | Lost at 99 Hz | Lost at 999 Hz |\n|--:|--:|--:|")
    for depth in (20, 100):
        with spawner() as spawn:
            rounds = [
                [microseconds_lost(spawn, frequency, depth) for frequency in (0, 99, 999)]
                for _ in range(2 * ROUNDS + 1)
            ]
        alone, slow, fast = map(statistics.median, zip(*rounds, strict=True))
        print(f"| {depth} | {(slow - alone) / 1e4:.2f}% | {(fast - alone) / 1e4:.2f}% |")


def main():
    sys.stdout.reconfigure(line_buffering=True)
    print(run("perf", "--version").strip(), "on Linux", os.uname().release, "\n")
    parts = {"perf": compare_tools, "whole": count_whole_stacks, "slowdown": measure_slowdown}
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for name in sys.argv[1:] or parts:
            parts[name]()


if __name__ == "__main__":
    main()
