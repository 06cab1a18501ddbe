"""Runs covtrace profile, and reads what it and its peers write."""

import os
import re
import signal
import subprocess
from collections import Counter
from pathlib import Path

from support.commands import TIMEOUT, covtrace, wait_until
from support.programs import BUILD, COVTRACE, FIXTURES, build

NO_FRAME_POINTERS = "gcc -O2 -fomit-frame-pointer"
PYTHON_WORK = """
import json, re, sys, time
print("ready", flush=True)
sys.stdin.readline()
end = time.process_time() + float(sys.argv[1])
while time.process_time() < end:
    rows = [{"name": f"item {n}", "tags": sorted(map(str, range(n % 20)))} for n in range(500)]
    sum(len(re.findall(r"\\d+", json.dumps(row))) for row in json.loads(json.dumps(rows)))
"""


def fixture(name, toolchain=NO_FRAME_POINTERS):
    return build(f"stacks/{name}", toolchain)


def line_of(name, label):
    """The line of a fixture that carries the comment "line: LABEL"."""
    lines = (FIXTURES / "stacks" / name).read_text().splitlines()
    return next(number for number, text in enumerate(lines, 1) if f"line: {label} " in text)


class Stacks(Counter):
    """Folded stacks: each tuple of names, outermost first, with its value."""

    @classmethod
    def read(cls, path):
        stacks = cls()
        for line in Path(path).read_text().splitlines():
            names, value = line.rsplit(" ", 1)
            stacks[tuple(names.split(";"))] += int(value)
        return stacks

    def through(self, *chain):
        """The stacks in which frames that match these regular expressions follow one another."""
        pattern = re.compile("^" + "\n".join(f"(?:{name})" for name in chain) + "$", re.M)
        return Stacks({key: n for key, n in self.items() if pattern.search("\n".join(key))})

    def percent(self, *chain):
        return 100 * self.through(*chain).total() / self.total()

    def innermost(self):
        counts = Counter()
        for names, value in self.items():
            counts[names[-1]] += value
        return counts


def profile_command(*command, options=("-F", 999), **settings):
    """Profiles a launch to its end, and returns its stacks and covtrace's result."""
    result = covtrace("profile", *options, "-o", "launch.folded", "--", *command, **settings)
    return Stacks.read("launch.folded"), result


class Profiling:
    """covtrace profile -p PID, running beside the test once sampling has begun."""

    def __init__(self, spawn, pid, *options, output="attach.folded"):
        self.output = output
        ready = Path(f"{output}.ready")
        ready.unlink(missing_ok=True)
        self.process = spawn(
            *(COVTRACE, "profile", "-p", pid, "--ready-file", ready, "-o", output, *options),
            stderr=subprocess.PIPE,
            text=True,
        )
        wait_until(lambda: ready.exists() or self.process.poll() is not None, "the profiler")
        assert ready.exists(), self.process.stderr.read()

    def wait(self):
        """Waits for a successful end, and returns the messages."""
        _, messages = self.process.communicate(timeout=TIMEOUT)
        assert self.process.returncode == 0, messages
        return messages

    def stop(self, number=signal.SIGINT):
        self.process.send_signal(number)
        return self.wait()

    def stacks(self):
        self.wait()
        return Stacks.read(self.output)


def run(*command, **options):
    """The output of a command that must succeed."""
    result = subprocess.run(
        [*map(str, command)], capture_output=True, text=True, timeout=TIMEOUT, **options
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def pprof(*arguments):
    environment = {**os.environ, "GOCACHE": str(BUILD / "fixtures" / "go-cache")}
    return run("go", "tool", "pprof", *arguments, env=environment)


def start_perf(spawn, pid, *options):
    """Starts perf record on the CPU clock, and returns it once it is sampling."""
    perf = spawn(
        *("perf", "record", "-q", "-e", "cpu-clock", "--no-buildid-cache", "-o", "perf.data"),
        *("--control=fd:0,1", "-p", pid, *options),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        bufsize=0,
    )
    perf.stdin.write(b"ping\n")
    assert perf.stdout.readline() == b"ack\n"
    return perf


def start_redis(spawn, server):
    """Starts Redis on a socket in the current folder. Returns it, and a command that loads it."""
    redis = spawn(
        *(server, "--port", 0, "--unixsocket", "redis.sock", "--save", ""),
        stdout=subprocess.DEVNULL,
    )
    wait_until(Path("redis.sock").exists, "Redis")
    tests = "set,get,incr,lpush,lpop,sadd,hset,zadd,lrange_100"
    benchmark = server.with_name("redis-benchmark")
    return redis, [benchmark, "-q", "-s", "redis.sock", "-P", 16, "-r", 10000, "-t", tests]
