"""--counts: exact through the change from probes to stubs, and harmless to the target."""

import shutil
import subprocess

import pytest
from support.commands import TIMEOUT, covtrace, wait_until
from support.counts import calls, check_counts, edges
from support.coverage import check_lines
from support.profiles import Profiling
from support.programs import TOOLCHAINS, build
from support.targets import PIPES, changed_bytes, has_exited, has_stubs, keepers_of, status_of

pytestmark = pytest.mark.root

CROWD = "counts/crowd.c"
DELICATE = "counts/delicate.c"
MANY = 2000000
SYS_MEMFD_CREATE, SYS_MPROTECT, SYS_REBOOT = 319, 10, 169


def check_restored(target):
    assert changed_bytes(target.pid) == 0 and not has_stubs(target.pid)


@pytest.mark.stubs
@pytest.mark.parametrize("toolchain", ["gcc -O2", "clang -O2", "gcc -O2 -static"])
@pytest.mark.parametrize("first", ["alone", "threads", "children"])
def test_counts_are_exact_across_threads_and_forks(start, attach, toolchain, first):
    target = start(build(CROWD, toolchain))
    recording = attach(target.pid, "--counts")
    workers = {"alone": 1, "threads": 8, "children": 5}
    ways = [first, "children", "threads"] if toolchain == "gcc -O2" else [first, "threads"]
    for way in ways:
        target.ask(f"{way} {MANY}")
    assert has_stubs(target.pid)
    recording.stop()
    check_restored(target)
    target.finish()
    rounds = MANY * sum(workers[way] for way in ways)
    check_counts(CROWD, rounds)
    assert calls(CROWD)["round_of"] == rounds


@pytest.mark.stubs
@pytest.mark.parametrize(
    ("fixture", "toolchain", "rounds"),
    [
        *(("counts/awkward.c", toolchain, 256000) for toolchain in TOOLCHAINS),
        ("counts/awkward.c", "gcc -O2 -fno-pie -no-pie -fcf-protection", 256000),
        ("counts/awkward.c", "gcc -Os -fno-plt", 256000),
        *(("counts/unwinds.cpp", each, 32000) for each in ["gcc -O0", "gcc -O2", "clang -O2"]),
        ("counts/panics.rs", "rustc -O", 32000),
    ],
)
def test_hot_code_computes_what_it_would_have(fixture, toolchain, rounds):
    command = [build(fixture, toolchain), str(rounds)]
    result = covtrace("--counts", "--branches", "--", *command)
    assert result.stdout == subprocess.check_output(command, text=True)
    check_counts(fixture, rounds)


@pytest.mark.core
def test_go_is_counted_by_probes_until_the_budget_is_spent():
    program = build("counts/deep.go", "go")
    for rounds in (2000, 2000000):
        result = covtrace("--counts", "--", program, rounds)
        assert result.stdout == subprocess.check_output([program, str(rounds)], text=True)
        count = calls("counts/deep.go")["main.descend"]
        assert count == rounds if rounds == 2000 else 2000 < int(count.split()[2]) < rounds


def test_function_level_counts_calls(start, attach):
    target = start(build(CROWD))
    recording = attach(target.pid, "--counts", "--level", "function")
    target.ask(f"alone {MANY}")
    recording.stop()
    found = calls(CROWD)
    assert (found["round_of"], found["quarter"], found["main"]) == (MANY, MANY // 4, 0)


def test_a_snapshot_and_a_reset_see_what_stubs_count(start, attach):
    target = start(build(CROWD))
    recording = attach(target.pid, "--counts")
    target.ask(f"alone {MANY}")
    covtrace("ctl", "-p", target.pid, "snapshot", "-o", "early.db")
    covtrace("ctl", "-p", target.pid, "reset")
    target.ask("alone 8")
    recording.stop()
    check_counts(CROWD, MANY, "early.db")
    check_counts(CROWD, 8)


def test_a_child_that_is_not_followed_is_not_counted(start, attach):
    target = start(build(CROWD))
    recording = attach(target.pid, "--counts", "--no-follow")
    target.ask(f"alone {MANY}")
    target.ask(f"children {MANY}")
    recording.stop()
    check_counts(CROWD, 2 * MANY)


def test_a_wait_is_not_cut_short(start, attach):
    target = start(build(CROWD))
    recording = attach(target.pid, "--counts")
    target.ask(f"wait {MANY}")
    assert has_stubs(target.pid)
    recording.stop()
    target.finish()


@pytest.mark.parametrize("way", ["wait", "write", "dispatch", "trap"])
def test_stops_and_stubs_go_unnoticed(way):
    assert covtrace("--counts", "--", build(DELICATE), way).stdout == "right\n"
    if way == "trap":
        check_counts(DELICATE, 150000)


def test_stubs_stay_while_a_child_shares_the_memory(attach, spawn):
    target = spawn(build(DELICATE), "vfork", **PIPES)
    recording = attach(target.pid, "--counts")
    assert target.stdout.readline() == "ready\n"
    assert ("stubs remain" in recording.stop()) == has_stubs(target.pid)
    assert target.communicate(timeout=TIMEOUT)[0] == "right\n"


@pytest.mark.parametrize("flags", ["", "-g0"])
def test_a_fault_can_still_become_an_exception(flags):
    program = build("counts/faults.cpp", f"gcc -O2 -fnon-call-exceptions {flags}")
    assert covtrace("--counts", "--", program).stdout == "caught\n" * 4


def test_a_process_without_stubs_keeps_its_probes():
    covtrace("--counts", "--", build("counts/uneven.c"))
    check_lines("counts/uneven.c")
    check_counts("counts/uneven.c", 800000)


def test_counts_stay_exact_when_forks_bring_probes_on_the_file(start, attach):
    target = start(shutil.copy(build(CROWD), "./own"))
    recording = attach(target.pid, "--counts")
    for rounds in [4, 4, 4, 4, MANY, 4]:
        target.ask(f"children {rounds}")
    recording.stop()
    check_counts(CROWD, 5 * (MANY + 20))


@pytest.mark.parametrize("options", [[], ["--counts"]], ids=["plain", "cold"])
def test_nothing_is_injected_unless_hot_code_is_counted(start, attach, options):
    target = start(build(CROWD))
    recording = attach(target.pid, *options)
    target.ask(f"alone {40 if options else MANY}")
    assert not has_stubs(target.pid)
    recording.stop()


@pytest.mark.stubs
@pytest.mark.parametrize("toolchain", ["gcc -O0", "gcc -O2"])
def test_signal_frames_follow_the_code_in_and_out(start, attach, toolchain):
    target = start(build("counts/interrupted.c", toolchain))
    target.ask("park")
    for _ in range(4):
        recording = attach(target.pid, "--counts")
        wait_until(lambda: target.ask("heat") and has_stubs(target.pid), "stubs")
        target.ask("go")
        target.ask("park")
        recording.stop()
        check_restored(target)
    target.ask("go")
    assert target.finish() == "right\n"


@pytest.mark.parametrize("number", [SYS_MEMFD_CREATE, SYS_MPROTECT, SYS_REBOOT])
def test_a_seccomp_filter_is_obeyed(start, attach, number):
    target = start(build(CROWD))
    target.ask(f"forbid {number}")
    recording = attach(target.pid, "--counts", "--branches")
    target.ask(f"alone {MANY}")
    assert has_stubs(target.pid) == (number == SYS_REBOOT)
    summary = recording.stop()
    check_restored(target)
    target.finish()
    if number == SYS_REBOOT:
        check_counts(CROWD, MANY)
        return
    assert "got no stubs" in summary
    assert 1000 < int(calls(CROWD)["round_of"].removeprefix("at least ")) < MANY
    assert "over_budget" in {edge.get("reason") for each in edges(CROWD).values() for edge in each}


def test_a_killed_recorder_leaves_no_stubs(start, attach):
    target = start(build("busy.c"), "fork")
    recording = attach(target.pid, "--counts")
    wait_until(lambda: int(status_of(target.pid)["stubs"]) > 10, "stubs")
    [keeper] = keepers_of(target.pid)
    recording.process.kill()
    wait_until(lambda: has_exited(keeper), "the keeper's end")
    check_restored(target)
    assert target.finish() == "right\n"


@pytest.mark.stubs
def test_a_profile_of_stubs_has_whole_stacks(spawn, start, attach):
    target = start(build(CROWD))
    recording = attach(target.pid, "--counts")
    target.ask(f"alone {MANY}")
    profiling = Profiling(spawn, target.pid, "-F", 999, "--format", "folded", output="stacks")
    target.ask(f"alone {MANY * 50}")
    profiling.stop()
    recording.stop()
    stacks = [row.rsplit(" ", 1) for row in open("stacks")]
    inside = sum(int(count) for stack, count in stacks if ";main;work;round_of" in stack)
    assert inside > 50
    assert all(";_start;" in f";{stack}" and ";main" in stack for stack, _ in stacks), stacks
