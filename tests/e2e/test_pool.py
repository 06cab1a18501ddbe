"""Pooled recordings: replicas come and go, and share one plan."""

import ctypes
import os
import signal
import sqlite3
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support.commands import covtrace, wait_until
from support.containers import Container, make_image
from support.coverage import check_lines, read_coverage
from support.programs import FIXTURES, build, build_with_library
from support.targets import changed_bytes

pytestmark = pytest.mark.root
Status = namedtuple("Status", "processes probes traps samples")
BEFORE_EXEC = 1
PTRACE_SEIZE = 0x4206
PLANS = "SELECT count(*) FROM modules WHERE path LIKE '%/app/server'"


class Pool:
    def __init__(self, start, level=0, rate=0):
        self.program = build_with_library(FIXTURES / "pool.c")
        self.client = start(self.program, level, rate)

    def add(self, target, flags=0):
        return self.client.ask(f"add {target.pid} {flags}")

    def launch(self, container):
        assert self.add(container, BEFORE_EXEC) == self.add(container, BEFORE_EXEC) == "from start"
        return container.run()

    def status(self):
        return Status(*map(int, self.client.ask("status").split()))

    def open_files(self):
        """What the client and its keeper hold open."""
        files = []
        for folder in Path("/proc").glob("[0-9]*"):
            try:
                if (folder / "exe").resolve() == self.program:
                    files += map(os.readlink, (folder / "fd").iterdir())
            except OSError:
                continue
        return files


def starts():
    query = "SELECT from_start FROM processes WHERE name = 'server' ORDER BY began"
    return [bool(row[0]) for row in sqlite3.connect("covtrace.db").execute(query)]


def test_replicas_share_a_plan_and_their_twin_is_left_alone(spawn, start):
    make_image("image", build("server.c"))
    old, twin = (Container(spawn, name).run() for name in ("old", "twin"))
    pool = Pool(start)
    assert pool.add(old) == pool.add(old) == "running"
    probes = pool.status().probes
    new = pool.launch(Container(spawn, "new"))
    assert pool.status()[:2] == (2, probes)
    old.ask("first")
    for _ in range(8):
        new.ask("fork")
    twin.ask("second")
    assert changed_bytes(twin.pid) == 0 < changed_bytes(old.pid)
    assert pool.client.finish() == ""
    assert changed_bytes(old.pid) == changed_bytes(new.pid) == 0
    check_lines("server.c", {"start", "first", "fork"})
    assert starts()[:2] == [False, True]


def test_a_probe_that_one_replica_hits_is_retired_in_the_others(spawn, start):
    make_image("image", build("server.c"))
    pool = Pool(start)
    busy, idle = (pool.launch(Container(spawn, name)) for name in ("busy", "idle"))
    armed = changed_bytes(idle.pid)
    busy.ask("first")
    busy.ask("first")
    wait_until(lambda: changed_bytes(idle.pid) == changed_bytes(busy.pid) < armed, "the sweep")
    traps = pool.status().traps
    idle.ask("first")
    assert pool.status().traps == traps


def test_a_reset_arms_what_was_retired_before_a_replica_joined(spawn, start):
    make_image("image", build("server.c"))
    pool = Pool(start)
    early = pool.launch(Container(spawn, "early"))
    early.ask("first")
    early.ask("second")
    early.finish()
    late = pool.launch(Container(spawn, "late"))
    assert pool.client.ask("reset") == "ok"
    late.ask("first")
    assert pool.client.finish() == ""
    assert changed_bytes(late.pid) == 0
    check_lines("server.c", "first")


def test_a_pool_outlives_its_processes_and_keeps_nothing_of_theirs(spawn, start):
    make_image("image", build("server.c"))
    pool = Pool(start, rate=19)
    held = []
    for number, scenario in enumerate(["first"] + ["fork"] * 4 + ["second"]):
        container = pool.launch(Container(spawn, f"run{number}"))
        container.ask(scenario)
        container.finish()
        wait_until(lambda: not pool.status().processes, "the exit")
        held.append((pool.status().probes, pool.open_files()))
    assert held[-1][0] == held[0][0]
    wait_until(lambda: len(pool.open_files()) <= len(held[0][1]), "the files to be closed")
    pool.client.finish()
    check_lines("server.c", {"start", "first", "second", "fork"})


def test_replicas_that_die_together_cast_no_doubt(spawn, start):
    make_image("image", build("server.c"))
    pool = Pool(start)
    for container in [pool.launch(Container(spawn, f"run{number}")) for number in range(6)]:
        container.ask("first")
        os.kill(container.pid, signal.SIGKILL)
    wait_until(lambda: not pool.status().processes, "the exits")
    pool.client.finish()
    check_lines("server.c", {"start", "first"})


def test_an_exec_that_came_first_is_not_called_watched(spawn, start):
    make_image("image", build("server.c"))
    pool = Pool(start, level=1)
    container = Container(spawn, "early").run()
    assert pool.add(container, BEFORE_EXEC) == "running"
    container.ask("first")
    pool.client.finish()
    assert starts() == [False]
    functions = read_coverage().functions
    assert functions["main"] and functions["first"] and not functions["second"]


def test_an_exec_that_cannot_be_held_is_a_gap(spawn, start):
    make_image("image", build("server.c"))
    pool = Pool(start)
    container = Container(spawn, "debugged")
    with ThreadPoolExecutor(1) as debugger:
        seize = debugger.submit(ctypes.CDLL(None).ptrace, PTRACE_SEIZE, container.pid, None, None)
        assert seize.result() == 0
        pool.launch(container)
        wait_until(lambda: pool.status().processes, "the late attach")
    pool.client.finish()
    assert starts() == [False]
    assert "in 1 gap: a process could not be held" in covtrace("report").stdout


def test_other_code_under_the_same_build_id_gets_its_own_plan(spawn, start):
    pool = Pool(start)
    for level in ("O0", "O2"):
        make_image(level, build("server.c", f"gcc -{level} -Wl,--build-id=0x0123456789abcdef"))
        container = pool.launch(Container(spawn, f"run-{level}", level))
        assert container.ask("first") == container.ask("fork") == "ok"
        container.finish()
    pool.client.finish()
    assert sqlite3.connect("covtrace.db").execute(PLANS).fetchone() == (2,)
    functions = read_coverage().functions
    assert functions["first"] and not functions.get("second")


def test_added_processes_are_sampled(spawn, start):
    pool = Pool(start, rate=199)
    make_image("image", build("busy.c"))
    container = pool.launch(Container(spawn, "busy"))
    wait_until(lambda: pool.status().samples, "a sample")
    assert container.finish() == "right\n"


def test_refusals_leave_the_pool_at_work(start, attach):
    pool = Pool(start)
    assert "has no module yet" in pool.client.ask("snapshot early.db")
    assert "there is no process" in pool.client.ask(f"add {2**22 + 1} {BEFORE_EXEC}")
    taken, free = start(build("server.c")), start(build("server.c"))
    other = attach(taken.pid, "-o", "other.db")
    assert "another covtrace is recording" in pool.add(taken)
    other.stop()
    assert pool.add(free) == "running"
    assert "another covtrace" in covtrace("-p", free.pid, "-o", "other.db", status=1).stderr
    free.ask("second")
    pool.client.finish()
    check_lines("server.c", "second")


def test_an_empty_pool_stores_nothing(start):
    assert "no process that was added" in Pool(start).client.finish()
    assert not Path("covtrace.db").exists()
