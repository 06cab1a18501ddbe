"""What counts and branches cost, beside native runs, gcov and bpftrace. Arguments choose parts."""

import json
import re
import shlex
import subprocess
from collections import Counter
from statistics import median

from recording import ROUNDS, latency, run_parts, settled, timed, wait_for_keepers
from support import debian
from support.commands import covtrace
from support.counts import calls
from support.programs import COVTRACE, ROOT, build
from support.servers import QUIET, Redis

WORKLOAD = ROOT / "tests" / "bench" / "workload.lua"


def medians(commands):
    """Runs them in turn, so that drift falls on all alike."""
    times = {name: [] for name in commands}
    for _ in range(ROUNDS):
        for name, command in commands.items():
            line = [*map(str, command)]
            times[name].append(timed(lambda line=line: subprocess.run(line, check=True, **QUIET)))
            wait_for_keepers()
    return {name: median(each) for name, each in times.items()}


def read_report():
    return json.loads(covtrace("report", "--format", "json").stdout)


def each_of(kind):
    return [item for file in read_report()["files"] for item in file[kind]]


def blocks(name, make, *arguments):
    command = [make("-O2"), *arguments]
    times = medians(
        {
            "native": command,
            "a gcov build": [make("-O2 --coverage"), *arguments],
            "--counts --branches": [COVTRACE, "--counts", "--branches", "--", *command],
            "--counts": [COVTRACE, "--counts", "--", *command],
        }
    )
    lines = [line for line in each_of("lines") if line["state"] == "hit"]
    bounds = sum(line.get("at_least", False) for line in lines)
    print(f"{name}: {len(lines)} lines hit, {bounds} with a lower bound")
    for way, seconds in times.items():
        print(f"  {way:20} {seconds:.2f} s, {seconds / times['native']:.2f} times native")


def lua(_):
    blocks("Lua", debian.lua, WORKLOAD, 5)


def sqlite(_):
    blocks("SQLite", debian.speedtest1, "--memdb", "--size", 150)


def entries(_):
    program, count = build("counts/calls.c"), 1_000_000_000
    counting = [COVTRACE, "--counts", "--level", "function"]
    times = medians({"native": [program, count], "counted": [*counting, "--", program, count]})
    assert calls("calls.c")["called"] == count
    print(f"An entry: {(times['counted'] - times['native']) / count * 1e9:.1f} ns more")


def bpftrace(_):
    """bpftrace counts while the clock runs, and takes long to detach: it is timed to the exit."""
    program, names = debian.lua(), "luaD_*"
    command = [program, WORKLOAD, 2]
    counting = [COVTRACE, "--counts", "--level", "function", "--function", names]
    times = medians({"native": command, "covtrace": [*counting, "--", *command]})
    ours = sum(function["count"] for function in each_of("functions"))
    script = f"""BEGIN {{ @began = nsecs }} uprobe:{program}:{names} {{ @calls = count() }}
                 uprobe:{program}:lua_close {{ @ms = (nsecs - @began) / 1000000 }}"""
    output = subprocess.check_output(
        ["bpftrace", "-e", script, "-c", shlex.join(map(str, command))], text=True
    )
    theirs, ms = (int(re.search(rf"@{name}: (\d+)", output)[1]) for name in ("calls", "ms"))
    assert theirs > 1000, "bpftrace counted next to nothing"
    print(f"Calls of {names}: native {times['native']:.2f} s")
    print(f"  covtrace {times['covtrace']:.2f} s for {ours} calls, inlined ones included")
    print(f"  bpftrace {ms / 1000:.0f} s for {theirs}: {ms / 1000 / times['covtrace']:.0f} times")


def redis(spawn):
    server = Redis(spawn)

    def measure():
        return server.result(server.load(200000))[0]

    settled(spawn, "Redis with --branches, requests/s", server, measure, 2 * ROUNDS, ["--branches"])
    ran = [
        branch
        for line in each_of("lines")
        for branch in line.get("branches", [])
        if any(edge["state"] == "hit" for edge in branch)
    ]
    states = Counter(edge["state"] for branch in ran for edge in branch)
    print(f"  {states['unobserved']} of the {states.total()} edges of executed branches unobserved")


def pauses(spawn):
    latency(spawn, "--branches")


if __name__ == "__main__":
    run_parts([entries, lua, sqlite, bpftrace, redis, pauses])
