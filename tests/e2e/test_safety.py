"""The safety rules of docs/security.md, where no test of a feature holds them."""

import ctypes
import fcntl
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
from support.commands import TIMEOUT, covtrace, wait_until
from support.coverage import check_lines, read_coverage
from support.made_up import Function, record
from support.programs import COVTRACE, build
from support.targets import changed_bytes, frozen, has_exited, keepers_of

pytestmark = pytest.mark.root

PTRACE_DETACH, PTRACE_SEIZE, PTRACE_O_TRACEEXIT = 17, 0x4206, 0x40


def state_of(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0]


def test_a_suspended_covtrace_does_not_keep_its_target_stopped(start, attach):
    target = start(build("mishaps.c"))
    recording = attach(target.pid, "--timeout", "2s")
    with frozen(recording.process.pid):
        assert target.ask("load") == "ok"
        wait_until(lambda: changed_bytes(target.pid) == 0, "the target's own code")
    target.finish()


def test_a_threaded_child_that_is_slow_to_die_casts_no_doubt(start, attach):
    target = start(build("mishaps.c"))
    recording = attach(target.pid, "--avoid", "file-links")
    child, thread = map(int, target.ask("child").split())
    ptrace = ctypes.CDLL(None).ptrace
    assert ptrace(PTRACE_SEIZE, thread, None, ctypes.c_long(PTRACE_O_TRACEEXIT)) == 0
    try:
        target.ask("open")
        wait_until(lambda: (state_of(child), state_of(thread)) == ("Z", "t"), "the exit to begin")
        target.ask("fork")
        wait_until(lambda: changed_bytes(child) == 0, "the closing of links to take its probes")
        recording.stop()
    finally:
        ptrace(PTRACE_DETACH, thread, None, None)
    check_lines("mishaps.c")


def test_a_child_that_drops_its_probes_and_exits_is_noticed(start, attach):
    target = start(build("mishaps.c"))
    recording = attach(target.pid)
    child, _ = target.ask("dropper").split()
    old_enough = time.monotonic() + 1
    wait_until(lambda: time.monotonic() > old_enough, "the child to be worth an audit")
    target.ask("open")
    wait_until(lambda: has_exited(child), "its exit")
    recording.stop()
    assert "dropped" not in read_coverage().functions
    check_lines("mishaps.c")


@pytest.mark.parametrize("storm", ["signals", "faults"])
def test_notices_that_are_lost_are_counted(start, attach, storm):
    target = start(build("mishaps.c"))
    recording = attach(target.pid)
    with frozen(*keepers_of(target.pid)):
        target.ask(storm)

    def state_in_snapshot():
        covtrace("ctl", "-p", target.pid, "snapshot", "-o", "now.db")
        return read_coverage("now.db").functions.get("never")

    expected = False if storm == "signals" else None
    wait_until(lambda: state_in_snapshot() is expected, "a snapshot to show the loss")
    assert f"{storm} came faster than they could be followed" in recording.stop()
    assert read_coverage().functions.get("never") is expected


@pytest.mark.parametrize("kind", ["fifo", "lease"])
def test_a_debug_file_cannot_keep_covtrace_waiting(kind):
    subprocess.run(["objcopy", "--only-keep-debug", build("server.c"), "server.debug"], check=True)
    subprocess.run(["objcopy", "--strip-debug", build("server.c"), "server"], check=True)
    with open("server.debug") as file:
        if kind == "fifo":
            os.unlink("server.debug")
            os.mkfifo("server.debug")
        else:
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        assert "functions only" in covtrace("--", "./server", input="").stderr


def test_a_source_path_does_not_reach_the_kernels_files():
    record("covtrace.db", {"/proc/self/environ": [Function("f", 1, "H")]})
    result = covtrace("report", "--format", "source", env={"SECRET": "swordfish"})
    assert "environ" in result.stdout and "swordfish" not in result.stdout


@pytest.mark.parametrize(
    "command",
    [["--level", "function"], ["--level", "line"], ["profile"], ["trace", "--function", "main"]],
)
def test_a_programs_name_cannot_drive_the_terminal(command):
    name = "./\x1b[2Jname"
    shutil.copy(build("server.c", "gcc -O2 -g0"), name)
    result = covtrace(*command, "--", name, input="", status=None)
    assert "\x1b" not in result.stdout + result.stderr
    assert command == ["profile"] or "[2Jname" in result.stdout + result.stderr


@pytest.mark.parametrize("is_asked", [False, True])
def test_nothing_reaches_for_the_network_unless_asked(is_asked, tmp_path):
    """A new namespace has no route, and counts each attempt to find one."""
    script = f"""set -e; exec 3>&1 >&2
        {COVTRACE} -- ./server; {COVTRACE} profile -- ./server
        {COVTRACE} report --format html -o site
        cat /proc/net/snmp /proc/net/snmp6 >&3 || true"""
    subprocess.run(["objcopy", "--strip-debug", build("server.c"), "server"], check=True)
    environment = {**os.environ, "DEBUGINFOD_CACHE_PATH": str(tmp_path / "cache")}
    if is_asked:
        environment |= {"DEBUGINFOD_URLS": "http://127.0.0.1:8002", "no_proxy": "*"}
    command = ["unshare", "--net", "sh", "-c", script]
    text = subprocess.check_output(command, input="", text=True, env=environment, timeout=TIMEOUT)
    names, counts, *rest = map(str.split, text.splitlines())
    attempts = [counts[names.index("OutNoRoutes")]]
    attempts += [row[1] for row in rest if row[0] == "Ip6OutNoRoutes"]
    assert any(map(int, attempts)) == is_asked
