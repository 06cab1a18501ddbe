"""Attaching to a running program, and leaving it as it was."""

import itertools
import os
import random
import signal
import time
from pathlib import Path

import pytest
from support.commands import TIMEOUT, covtrace, wait_until
from support.coverage import check_lines, expectations, read_coverage
from support.programs import TOOLCHAINS, build
from support.targets import changed_bytes, keepers_of, status_of, traps_during

pytestmark = pytest.mark.root
each_toolchain = pytest.mark.parametrize("toolchain", TOOLCHAINS)


@pytest.mark.core
@each_toolchain
def test_only_what_ran_after_the_attach_is_hit(start, attach, toolchain):
    target = start(build("server.c", f"{toolchain} -fPIE -pie"))
    target.ask("first")
    recording = attach(target.pid)
    assert changed_bytes(target.pid) > 0
    target.ask("second")
    summary = recording.stop()
    assert changed_bytes(target.pid) == 0
    target.ask("never")
    target.finish()
    check_lines("server.c", "second")
    assert read_coverage().functions["main"]
    assert "server.c" in summary and "libc.so.6" in summary and "--module" in summary


@pytest.mark.core
@each_toolchain
def test_old_and_new_threads_are_covered(start, attach, toolchain):
    target = start(build("server.c", toolchain))
    recording = attach(target.pid)
    target.ask("old")
    target.ask("new")
    recording.stop()
    target.ask("old")
    target.finish()
    check_lines("server.c", {"old", "new"})


@pytest.mark.core
@each_toolchain
def test_another_instance_is_neither_counted_nor_modified(start, attach, toolchain):
    program = build("server.c", toolchain)
    chosen, other = start(program), start(program)
    recording = attach(chosen.pid)
    for _ in range(6):
        chosen.ask("fork")
    other.ask("first")
    assert changed_bytes(other.pid) == 0
    recording.stop()
    check_lines("server.c", "fork")


@pytest.mark.parametrize(
    ("toolchain", "number"), [*zip(TOOLCHAINS, itertools.cycle([signal.SIGINT, signal.SIGTERM]))]
)
def test_a_signal_at_any_moment_ends_the_recording_cleanly(start, attach, toolchain, number):
    target = start(build("busy.c", toolchain))
    began = time.monotonic()
    recording = attach(target.pid)
    attach_time = time.monotonic() - began
    target.ask("ask")
    recording.stop(number)
    check_lines("busy.c", "ask")

    moments = random.Random(f"{toolchain} {number}")
    for _ in range(4):
        Path("covtrace.db").unlink(missing_ok=True)
        recording = attach(target.pid, wait=False)
        time.sleep(moments.uniform(0, attach_time))
        recording.process.send_signal(number)
        output, _ = recording.process.communicate(timeout=TIMEOUT)
        assert changed_bytes(target.pid) == 0
        if recording.process.returncode == 0:
            assert any(read_coverage().functions.values()) or "before every probe" not in output
        else:
            assert "nothing recorded" in output or recording.process.returncode == -number
            assert not Path("covtrace.db").exists()
    assert target.finish() == "right\n"


@pytest.mark.core
@each_toolchain
def test_covtrace_returns_before_the_links_have_closed(start, attach, toolchain):
    target = start(build("busy.c", toolchain))
    recording = attach(target.pid)
    [keeper] = keepers_of(target.pid)
    assert changed_bytes(target.pid) > 100
    # Otherwise whoever reads covtrace's output would wait for the keeper.
    assert {os.readlink(f"/proc/{keeper}/fd/{number}") for number in range(3)} == {"/dev/null"}
    assert "saved" in recording.stop()
    assert changed_bytes(target.pid) == 0

    again = attach(target.pid)
    target.ask("ask")
    again.stop()
    check_lines("busy.c", "ask")
    assert target.finish() == "right\n"


@pytest.mark.core
@pytest.mark.parametrize("victims", ["recorder", "keeper", "both"])
def test_the_target_survives_kill_9(start, attach, victims):
    target = start(build("busy.c"))
    recording = attach(target.pid)
    target.ask("ask")
    wait_until(
        lambda: Path("covtrace.db").exists() and read_coverage().functions["asked"], "a save"
    )
    if victims != "recorder":
        os.kill(*keepers_of(target.pid), signal.SIGKILL)
    if victims != "keeper":
        recording.process.kill()
    output, _ = recording.process.communicate(timeout=TIMEOUT)
    assert victims != "keeper" or (recording.process.returncode == 1 and "has ended" in output)
    wait_until(lambda: changed_bytes(target.pid) == 0, "the target's own code")
    check_lines("busy.c", "ask")
    attach(target.pid).stop()
    assert target.finish() == "right\n"


def test_a_recording_replaces_an_older_one_only_when_it_is_complete(start, attach):
    target = start(build("server.c"))
    recording = attach(target.pid)
    target.ask("first")
    recording.stop()
    recording = attach(target.pid)
    target.ask("second")
    partial = Path("covtrace.db.partial")
    wait_until(lambda: partial.exists() and read_coverage(partial).functions["second"], "a save")
    check_lines("server.c", "first")
    recording.stop()
    check_lines("server.c", "second")
    assert not partial.exists()


def test_the_recording_ends_with_its_duration_or_its_target(start, attach):
    target = start(build("server.c"))
    assert "saved" in covtrace("-p", target.pid, "-d", "50ms").stderr
    recording = attach(target.pid)
    target.ask("first")
    target.finish()
    recording.wait()
    check_lines("server.c", "first")


@pytest.mark.core
def test_a_settled_target_does_not_trap(start, attach):
    target = start(build("busy.c"))
    attach(target.pid)

    def some_rounds():
        rounds = int(target.ask("ask"))
        wait_until(lambda: int(target.ask("ask")) > rounds + 50, "some rounds")

    wait_until(lambda: traps_during(target.pid, some_rounds) == 0, "the traps to end")
    assert int(status_of(target.pid)["traps"]) > 1000


@pytest.mark.core
@each_toolchain
def test_function_level_sees_functions_that_were_running(start, attach, toolchain):
    target = start(build("server.c", toolchain))
    recording = attach(target.pid, "--level", "function")
    target.ask("first")
    target.ask("old")
    recording.stop()
    functions = read_coverage().functions
    expected = {"main": True, "old_thread": True, "first": True, "second": False, "never": False}
    assert {name: functions[name] for name in expected} == expected


def test_a_second_covtrace_is_refused(start, attach):
    target = start(build("server.c"))
    recording = attach(target.pid)
    refusal = covtrace("-p", target.pid, "-o", "second.db", status=1).stderr
    assert "another covtrace" in refusal and not Path("second.db").exists()
    target.ask("first")
    recording.stop()
    check_lines("server.c", "first")


@pytest.mark.parametrize("ending", ["detach", "exit"])
def test_lines_whose_probes_were_dropped_are_never_called_not_hit(start, attach, ending):
    target = start(build("server.c"))
    recording = attach(target.pid)
    target.ask("drop")
    target.ask("first")
    if ending == "exit":
        target.finish()
    summary = recording.wait() if ending == "exit" else recording.stop()
    lines = read_coverage().lines("server.c")
    ran = [number for number, hit in expectations("server.c", "first").items() if hit]
    assert all(lines.get(number) is not False for number in ran)
    assert "unobserved" in summary


def test_filters_narrow_the_plan(start, attach):
    target = start(build("server.c"))
    recording = attach(target.pid, "--function", "fir*", "--function", "second")
    target.ask("first")
    recording.stop()
    assert read_coverage().functions == {"first": True, "second": False}

    attach(target.pid, "--exclude", "*.h").stop()
    assert [Path(path).name for path in read_coverage().files] == ["server.c"]
    attach(target.pid, "--include", "*/common.h").stop()
    assert [Path(path).name for path in read_coverage().files] == ["common.h"]
