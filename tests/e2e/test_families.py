"""Children, execs, daemons and libraries that come and go."""

import shutil
import subprocess
from pathlib import Path

import pytest
from support.commands import TIMEOUT, covtrace, wait_until
from support.coverage import check_lines, read_coverage
from support.programs import COVTRACE, TOOLCHAINS, build
from support.targets import changed_bytes, children_of, traps_during

pytestmark = pytest.mark.root
each_toolchain = pytest.mark.parametrize("toolchain", TOOLCHAINS)
each_engine = pytest.mark.parametrize(
    "avoid", ["file-links", "uprobe-multi", "pid-filter", "forced-writes"]
)


def launch_unchanged(*command, options=(), **settings):
    """Records a command, and checks that it prints and returns what it does untraced."""
    untraced = subprocess.run(command, capture_output=True, text=True, **settings)
    status = untraced.returncode if untraced.returncode >= 0 else 128 - untraced.returncode
    traced = covtrace(*options, "--", *command, status=status, **settings)
    assert traced.stdout == untraced.stdout
    return traced.stderr


def plugin(name, toolchain="gcc -O2"):
    return build(f"plugin_{name}.c", f"{toolchain} -shared -fPIC")


@pytest.mark.core
@each_toolchain
@pytest.mark.parametrize("way", ["vfork", "fork", "posix_spawn", "system", "exec"])
def test_children_are_covered_from_their_first_instruction(toolchain, way):
    launch_unchanged(build("spawner.c", toolchain), way, build("spawned.c", toolchain))
    check_lines("spawner.c", way)
    check_lines("spawned.c")


@pytest.mark.core
@each_toolchain
def test_workers_that_exist_at_the_attach_are_covered(start, attach, toolchain):
    target = start(build("prefork.c", toolchain))
    target.ask("0")
    recording = attach(target.pid)
    target.ask("1")
    target.ask("2")
    recording.stop()
    assert [changed_bytes(pid) for pid in [target.pid, *children_of(target.pid)]] == [0] * 4
    target.finish()
    check_lines("prefork.c", {"1", "2"})


@each_toolchain
def test_a_fork_for_each_request_settles(start, attach, toolchain):
    target = start(build("server.c", toolchain))
    recording = attach(target.pid)

    def requests():
        for _ in range(20):
            target.ask("fork")

    wait_until(lambda: traps_during(target.pid, requests) == 0, "the forks to stop trapping")
    recording.stop()
    check_lines("server.c", "fork")


@pytest.mark.core
@each_toolchain
def test_a_daemon_is_recorded_after_its_parent_has_exited(toolchain):
    launch_unchanged(build("prefork.c", toolchain), input="daemon\n2\n")
    check_lines("prefork.c", {"daemon", "2"})


@pytest.mark.core
@each_toolchain
def test_threads_are_covered_after_the_main_thread_has_exited(start, attach, toolchain):
    program = build("leaderless.c", toolchain)
    launch_unchanged(program, input="run\n")
    check_lines("leaderless.c")

    target = start(program)
    recording = attach(target.pid)
    target.ask("run")
    recording.stop()
    assert changed_bytes(target.pid) == 0
    check_lines("leaderless.c")


def test_a_process_without_its_main_thread_is_told_from_its_twin(start, attach):
    program = build("leaderless.c")
    target, twin = start(program), start(program)
    recording = attach(target.pid)
    target.ask("run")
    twin.ask("other")
    assert changed_bytes(twin.pid) == 0
    recording.stop()
    check_lines("leaderless.c")


@pytest.mark.core
@each_toolchain
def test_libraries_that_take_each_others_place_are_both_covered(start, attach, toolchain):
    target = start(build("plugin_host.c", toolchain))
    recording = attach(target.pid)
    answers = [target.ask(plugin(name, toolchain)).split() for name in ("one", "two") * 2]
    recording.stop()
    assert [result for result, _ in answers] == ["101", "200"] * 2
    assert len({address for _, address in answers[1:]}) == 1
    check_lines("plugin_one.c")
    check_lines("plugin_two.c")


def test_a_library_with_huge_page_alignment_is_covered():
    library = plugin("one", "gcc -O2 -Wl,-z,max-page-size=0x200000")
    covtrace("--", build("plugin_host.c"), input=f"{library}\n")
    check_lines("plugin_one.c")


def test_a_library_that_is_overwritten_in_place_is_planned_again(start, attach):
    target = start(build("plugin_host.c"))
    recording = attach(target.pid)
    for name, result in [("one", "101"), ("two", "200"), ("one", "101")]:
        Path("plugin.so").write_bytes(plugin(name).read_bytes())
        assert target.ask("./plugin.so").split()[0] == result
    recording.stop()
    check_lines("plugin_one.c")
    check_lines("plugin_two.c")


@pytest.mark.core
@each_toolchain
@pytest.mark.parametrize("way", ["crash", "handled", "exit", "kill", "longjmp"])
def test_a_block_that_is_left_early_is_hit_that_far(toolchain, way):
    launch_unchanged(build("endings.c", toolchain), way)
    check_lines("endings.c", way)


@each_toolchain
def test_an_exception_skips_lines(toolchain):
    launch_unchanged(build("throws.cpp", toolchain))
    check_lines("throws.cpp")


def test_a_child_that_is_not_followed_gets_its_bytes_back(start, attach):
    target = start(build("server.c"))
    recording = attach(target.pid, "--no-follow")
    target.ask("linger")
    [child] = children_of(target.pid)
    wait_until(lambda: changed_bytes(child) == 0, "the child's own code")
    target.ask("first")
    assert "child processes not watched: 1" in recording.stop()
    check_lines("server.c", "first")


def test_a_stranger_that_starts_later_gets_its_bytes_back(start, attach):
    program = shutil.copy(build("prefork.c"), ".")
    target = start(program)
    recording = attach(target.pid)
    stranger = start(program)
    wait_until(lambda: stranger.ask("0") and changed_bytes(stranger.pid) == 0, "its own code")
    target.ask("1")
    recording.stop()
    stranger.finish()
    check_lines("prefork.c", "1")


def test_recordings_of_one_forking_program_do_not_blind_each_other(start, attach):
    program = shutil.copy(build("prefork.c"), ".")
    one = start(program)
    first = attach(one.pid, "-o", "one.db")
    covtrace("-o", "two.db", "--", program, input="2\n")
    one.ask("1")
    first.stop()
    check_lines("prefork.c", "1", read_coverage("one.db"))
    check_lines("prefork.c", "2", read_coverage("two.db"))


def test_a_script_is_recorded_through_the_programs_that_it_runs():
    script = Path("tests.sh")
    program = build("spawned.c")
    script.write_text(f"#!/bin/sh\nfor i in 1 2 3 4 5 6; do {program} & done\nwait\n{program} 3\n")
    script.chmod(0o755)
    launch_unchanged("./tests.sh", options=["--module", "spawned"])
    check_lines("spawned.c", "status")


def test_a_process_that_cannot_be_held_makes_its_code_unobserved(spawn, start, attach):
    target = start(build("server.c"))
    recording = attach(target.pid)
    debugger = spawn("strace", "-f", "-o", "/dev/null", "-p", target.pid, stderr=subprocess.PIPE)
    assert b"attached" in debugger.stderr.readline()
    target.ask("fork")
    summary = recording.stop()
    assert "could not be held" in summary
    assert False not in read_coverage().lines("server.c").values()


@each_engine
def test_each_way_of_probing_follows_a_family(start, attach, avoid):
    options = ["--avoid", avoid]
    summary = launch_unchanged(build("spawner.c"), "vfork", build("spawned.c"), options=options)
    assert avoid == "file-links" or "probes used" in summary
    check_lines("spawner.c", "vfork")
    check_lines("spawned.c")

    target, twin = start(build("prefork.c")), start(build("prefork.c"))
    recording = attach(target.pid, *options)
    target.ask("2")
    twin.ask("0")
    assert changed_bytes(twin.pid) == 0
    recording.stop()
    assert [changed_bytes(pid) for pid in [target.pid, *children_of(target.pid)]] == [0] * 4
    check_lines("prefork.c", "2")


def test_perf_events_go_on_after_a_child_and_a_thread_have_ended(start, attach):
    target = start(build("server.c"))
    recording = attach(target.pid, "--avoid", "uprobe-multi")
    for command in ["fork", "new"] * 20 + ["first"]:
        target.ask(command)
    recording.stop()
    check_lines("server.c", {"fork", "new", "first"})


def test_signals_to_covtrace_reach_a_launched_command(spawn):
    process = spawn(
        *(COVTRACE, "--ready-file", "ready", "--", build("server.c")),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        bufsize=0,
    )
    process.stdin.write(b"first\n")
    assert [process.stdout.readline() for _ in range(2)] == [b"ready\n", b"ok\n"]
    wait_until(Path("ready").exists, "the ready file")
    process.terminate()
    assert process.wait(TIMEOUT) == 128 + 15
    check_lines("server.c", {"start", "first"})
