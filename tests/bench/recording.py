"""What a coverage recording costs, beside an untraced run and kcov. Arguments choose parts."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from statistics import median

from support import debian, trixie
from support.commands import covtrace
from support.coverage import read_coverage
from support.programs import COVTRACE, ROOT, build
from support.servers import QUIET, Nginx, Postgres, Redis
from support.targets import Attachment, Target, spawning, status_of, traps_during

os.environ["BENCHMARK"] = str(os.getpid())
os.environ["COVTRACE_PLAN_CACHE"] = ""
ROUNDS = int(os.environ.get("ROUNDS", 7))
# kcov is at its best on these, and records nothing of a PIE with --skip-solibs.
FIXED_ADDRESS = "-O2 -fno-PIE -no-pie"


def timed(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def keepers():
    """The living keepers of this benchmark's recordings."""
    found = subprocess.run(["pgrep", "-x", "-r", "R,S,D", "covtrace-keeper"], capture_output=True)
    for pid in map(int, found.stdout.split()):
        with suppress(OSError):
            if f"BENCHMARK={os.getpid()}\0".encode() in Path(f"/proc/{pid}/environ").read_bytes():
                yield pid


def wait_for_keepers():
    """The links of one run close in the background, and must not slow the next."""
    while any(keepers()):
        time.sleep(0.05)


def peak_megabytes(command):
    """The sum of the peak resident sizes of the tool's own processes."""
    process = subprocess.Popen(command, **QUIET)
    peaks = {}
    while process.poll() is None:
        for pid in [process.pid, *keepers()]:
            with suppress(OSError, TypeError):
                status = Path(f"/proc/{pid}/status").read_text()
                peaks[pid] = int(re.search(r"VmHWM:\s+(\d+)", status)[1])
    return sum(peaks.values()) / 1024


def launch(name, *command):
    tools = {
        "native": [],
        "covtrace": [COVTRACE, "--"],
        "kcov": [*trixie.kcov(), "--skip-solibs", "kcov-out"],
    }
    times = {tool: [] for tool in tools}
    for _ in range(ROUNDS):
        for tool, prefix in tools.items():
            shutil.rmtree("kcov-out", ignore_errors=True)
            line = [*prefix, *command]
            times[tool].append(timed(lambda line=line: subprocess.run(line, check=True, **QUIET)))
            wait_for_keepers()
    ours = len(read_coverage().hit_lines())
    theirs = int(
        re.search(
            r'"covered_lines": (\d+),', next(Path("kcov-out").glob("*/coverage.json")).read_text()
        )[1]
    )
    assert ours > 1000 and theirs > 1000, "a tool recorded next to nothing"

    native = median(times.pop("native"))
    added = {tool: median(each) - native for tool, each in times.items()}
    print(f"{name}: native {native:.2f} s")
    for tool, lines in [("covtrace", ours), ("kcov", theirs)]:
        memory = peak_megabytes([*tools[tool], *command])
        print(f"  {tool:8} adds {added[tool]:.3f} s, peaks at {memory:.0f} MB, {lines} lines hit")
    print(f"  covtrace adds {added['covtrace'] / added['kcov']:.2f} of what kcov does")


def lua(_):
    launch("Lua", debian.lua(FIXED_ADDRESS), ROOT / "tests" / "bench" / "workload.lua")


def sqlite(_):
    launch("SQLite", debian.speedtest1(FIXED_ADDRESS), "--memdb", "--size", "20")


def small(_):
    program = build("spawned.c")
    seconds = median(timed(lambda: covtrace("--", program)) for _ in range(ROUNDS))
    print(f"A 20-line program, launch to report: {seconds * 1000:.0f} ms")


def cpython(spawn):
    target = Target(spawn, "python3.11-dbg", "-uc", "print('ready'); input()")
    times = []
    for _ in range(ROUNDS):
        times.append(timed(lambda: covtrace("-p", target.pid, "--detach")))
        blocks = status_of(target.pid)["blocks"].split()[-1]
        stop = timed(lambda: covtrace("ctl", "-p", target.pid, "stop"))
        wait_for_keepers()
    print(f"CPython, {blocks} blocks: armed in {median(times):.2f} s, stopped in {stop:.2f} s")


def settled(spawn, name, server, measure, rounds=ROUNDS, options=()):
    """Alternates untraced and warmed-up traced runs, so that drift falls on both alike."""
    untraced, traced, traps = [], [], []
    for _ in range(rounds):
        untraced.append(measure())
        recording = Attachment(spawn, server.pid, *options)
        measure()
        traps.append(traps_during(server.pid, lambda: traced.append(measure())))
        recording.stop()
        wait_for_keepers()
    assert any(read_coverage().functions.values()), "covtrace recorded nothing"
    share = median(one / other for one, other in zip(traced, untraced, strict=True))
    print(
        f"{name}: {median(untraced):.5g} untraced ({min(untraced):.5g} to {max(untraced):.5g}),",
        f"{median(traced):.5g} traced, ratio {share:.1%}, {median(traps):.0f} traps",
    )


def redis(spawn):
    server = Redis(spawn)
    settled(
        spawn,
        "Redis, requests/s",
        server,
        lambda: server.result(server.load(200000))[0],
        2 * ROUNDS,
    )


def latency(spawn, *options):
    server = Redis(spawn)
    worst = {"untraced": [], "attach and detach": []}
    for _ in range(ROUNDS):
        worst["untraced"].append(server.result(server.load(400000))[1])
        load = server.load(400000)
        covtrace("-p", server.pid, "-d", "300ms", *options)
        wait_for_keepers()
        assert load.poll() is None, "the load ended before the detach did"
        worst["attach and detach"].append(server.result(load)[1])
    for name, each in worst.items():
        print(f"Redis's worst request, {name}: median {median(each):.1f} ms, most {max(each):.1f}")


def nginx(spawn):
    server = Nginx(spawn)
    settled(spawn, "nginx, requests/s", server, lambda: server.result(server.load(2)))


def postgresql(spawn):
    server = Postgres(spawn)
    settled(spawn, "PostgreSQL, queries/s", server, lambda: server.result(server.load(3))[0])

    def connection_time():
        return server.result(server.load(2, "--connect"))[1]

    settled(spawn, "PostgreSQL, ms to connect", server, connection_time, ROUNDS // 2)


def marks(spawn):
    server = Redis(spawn)
    commands = ["set s 1", "incr s", "lpush l a", "zadd z 1 a", "hset h a 1", "info", "sadd e a"]

    def ctl(*arguments):
        return timed(lambda: covtrace("ctl", "-p", server.pid, *arguments))

    def mark_after_all_commands():
        for command in commands:
            server.send(command)
        return ctl("mark", "all")

    recording = Attachment(spawn, server.pid)
    mark_after_all_commands()
    ctl("reset")
    mark = median(mark_after_all_commands() for _ in range(50))
    call = median(ctl("status") for _ in range(50))
    blocks = status_of(server.pid)["blocks"].split()[0]
    print(f"ctl mark after {blocks} blocks: {mark * 1000:.1f} ms; ctl status: {call * 1000:.1f} ms")

    for number in range(10000):
        ctl("mark", f"test {number}")
        server.send(commands[number % len(commands)])
    recording.stop()
    line = next(number for name, number in read_coverage().hit_lines() if name == "t_zset.c")
    who = median(timed(lambda: covtrace("report", "--who", f"t_zset.c:{line}")) for _ in range(9))
    size = Path("covtrace.db").stat().st_size / 1e6
    print(f"10,000 spans on Redis: {size:.1f} MB; --who answers in {who * 1000:.0f} ms")


PARTS = [small, lua, sqlite, cpython, redis, latency, nginx, postgresql, marks]


def run_parts(parts):
    for part in parts:
        if part.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            with tempfile.TemporaryDirectory() as folder, spawning() as start:
                os.chmod(folder, 0o777)
                os.chdir(folder)
                part(start)
                sys.stdout.flush()


if __name__ == "__main__":
    run_parts(PARTS)
