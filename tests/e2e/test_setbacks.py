"""Setbacks in a recording: what they hide is unobserved, and the rest is kept."""

import os
import shutil
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest
from support.commands import TIMEOUT, covtrace, wait_until
from support.consumers import report, report_json
from support.counts import read_file
from support.coverage import check_lines, expectations
from support.programs import build
from support.targets import (
    changed_bytes,
    children_of,
    has_exited,
    has_stubs,
    keepers_of,
    traps_during,
)

pytestmark = pytest.mark.root

CROWD = "counts/crowd.c"
PLUGIN = ("plugin_one.c", "gcc -O2 -shared -fPIC")
MANY = 2000000
BREAKPOINT = 0xCC


@contextmanager
def debugged(spawn, pid):
    """A process under a debugger cannot be held."""
    debugger = spawn("strace", "-f", "-o", "/dev/null", "-p", pid, stderr=subprocess.PIPE)
    assert b"attached" in debugger.stderr.readline()
    yield
    debugger.terminate()
    debugger.wait(TIMEOUT)


def reasons(fixture):
    """Why the fixture's lines that never run are unobserved; None for one that is "not hit"."""
    idle = {number for number, is_hit in expectations(fixture).items() if not is_hit}
    return {line.get("reason") for line in read_file(fixture)["lines"] if line["line"] in idle}


def functions_of(fixture):
    return {each["name"]: each for each in read_file(fixture)["functions"]}


class Code:
    """The code of a process's program, in memory and in its file."""

    def __init__(self, pid):
        self.memory = f"/proc/{pid}/mem"
        maps = [row.split(None, 5) for row in Path(f"/proc/{pid}/maps").read_text().splitlines()]
        program = Path(f"/proc/{pid}/exe").resolve()
        addresses, _, offset, *_ = next(m for m in maps if "x" in m[1] and m[-1] == str(program))
        self.start, end = (int(address, 16) for address in addresses.split("-"))
        self.original = program.read_bytes()[int(offset, 16) :][: end - self.start]

    def read(self):
        with open(self.memory, "rb", buffering=0) as memory:
            return os.pread(memory.fileno(), len(self.original), self.start)

    def write(self, code):
        with open(self.memory, "r+b", buffering=0) as memory:
            os.pwrite(memory.fileno(), code, self.start)


@pytest.mark.parametrize("is_planned", [False, True])
def test_a_library_that_ran_unwatched_is_unobserved(spawn, start, attach, is_planned):
    target, library = start(build("plugin_host.c")), build(*PLUGIN)
    recording = attach(target.pid)
    if is_planned:
        target.ask(library)
    with debugged(spawn, target.pid):
        assert target.ask(library).split()[0] == "101"
    target.ask(library)
    assert "could not be held" in recording.stop()
    assert reasons("plugin_one.c") == {"process_missed"}


def test_a_library_that_is_written_to_while_mapped_is_unobserved(start, attach):
    library = Path(shutil.copy(build(*PLUGIN), "plugin.so")).resolve()
    target = start(build("server.c"), env={**os.environ, "LD_PRELOAD": str(library)})
    recording = attach(target.pid)
    with open(library, "r+b"):
        pass
    target.ask("first")
    recording.stop()
    assert changed_bytes(target.pid) == 0
    target.finish()
    assert reasons("plugin_one.c") == {"probe_lost"}
    check_lines("server.c", "first")


def test_another_tracers_breakpoints_are_left_alone(start, attach):
    target = start(build("server.c"))
    code = Code(target.pid)
    recording = attach(target.pid, "--function", "never")
    with_breakpoints = code.read()
    [keeper] = keepers_of(target.pid)
    recording.stop()
    wait_until(lambda: has_exited(keeper), "the links to close")
    assert with_breakpoints.count(BREAKPOINT) > code.read().count(BREAKPOINT)
    code.write(with_breakpoints)

    refusal = covtrace("-p", target.pid, "--function", "never", status=1).stderr
    assert "another tracer has a breakpoint on every site" in refusal
    recording = attach(target.pid)
    target.ask("first")
    recording.stop()
    assert code.read() == with_breakpoints
    functions = functions_of("server.c")
    assert functions["never"]["reason"] == "other_tracer"
    assert (functions["first"]["state"], functions["second"]["state"]) == ("hit", "not_hit")


def count_with_stubs(start, attach):
    target = start(build(CROWD))
    recording = attach(target.pid, "--counts")
    target.ask(f"alone {MANY}")
    assert has_stubs(target.pid)
    return target, recording


def check_counts_are_bounds(target, recording):
    recording.stop()
    assert changed_bytes(target.pid) == 0 and not has_stubs(target.pid)
    target.finish()
    assert functions_of(CROWD)["round_of"]["at_least"]


def test_counts_are_bounds_once_stubs_have_lost_their_patches(start, attach):
    target, recording = count_with_stubs(start, attach)
    code = Code(target.pid)
    code.write(code.original)
    target.ask(f"alone {MANY}")
    check_counts_are_bounds(target, recording)


def test_counts_are_bounds_once_a_thread_has_raced_with_plain_increments(spawn, start, attach):
    target, recording = count_with_stubs(start, attach)
    with debugged(spawn, target.pid):
        target.ask(f"threads {MANY}")
    check_counts_are_bounds(target, recording)


def test_without_forced_writes_an_unfollowed_child_gets_its_bytes_back(start, attach):
    target = start(build("server.c"))
    recording = attach(target.pid, "--no-follow", "--avoid", "forced-writes")
    target.ask("linger")
    [child] = children_of(target.pid)
    wait_until(lambda: changed_bytes(child) == 0, "the child's own code")
    target.ask("first")
    recording.stop()
    check_lines("server.c", "first")


def test_without_forced_writes_perf_events_are_retired(start, attach):
    target = start(build("server.c"))
    recording = attach(target.pid, "--avoid", "forced-writes", "--avoid", "uprobe-multi")
    wait_until(lambda: traps_during(target.pid, lambda: target.ask("first")) == 0, "no more traps")
    target.ask("second")
    recording.stop()
    assert changed_bytes(target.pid) == 0
    check_lines("server.c", {"first", "second"})


def test_a_recording_outlasts_a_failed_checkpoint(start, attach):
    target = start(build("server.c"))
    os.mkdir("out")
    recording = attach(target.pid, "-o", "out/covtrace.db")
    os.rename("out", "away")
    target.ask("first")

    def has_failed():
        covtrace("ctl", "-p", target.pid, "snapshot", "-o", "now.db")
        return "a checkpoint failed" in report("now.db")

    wait_until(has_failed, "a checkpoint")
    os.rename("away", "out")
    recording.stop()
    os.chdir("out")
    check_lines("server.c", "first")


def test_a_recording_that_cannot_be_stored_fails_and_restores_the_target(start, attach):
    target = start(build("server.c"))
    os.mkdir("out")
    recording = attach(target.pid, "-o", "out/covtrace.db")
    os.rename("out", "away")
    recording.process.send_signal(signal.SIGINT)
    output, _ = recording.process.communicate(timeout=TIMEOUT)
    assert recording.process.returncode == 1 and "cannot write out/covtrace.db" in output
    assert changed_bytes(target.pid) == 0


def test_functions_that_only_dwarf_knows_are_watched(start, attach):
    program = build("server.c", "gcc -O2 -fno-asynchronous-unwind-tables")
    command = ["objcopy", "-Nfirst", "-Nsecond", "-R.debug_frame", program, "server"]
    subprocess.run(command, check=True)
    target = start("./server")
    recording = attach(target.pid)
    target.ask("first")
    recording.stop()
    check_lines("server.c", "first")
    assert report_json()["totals"]["lines"]["unobserved"] == 0
