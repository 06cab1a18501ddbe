"""Coverage and profiles of Mono programs."""

import os
import signal
import subprocess
from pathlib import Path

import pytest
from support.commands import covtrace
from support.coverage import read_coverage
from support.managed import (
    DOTNET,
    SOURCES,
    build_dotnet,
    build_mono,
    check_counts,
    compiler,
    function_states,
    needs_dotnet,
    needs_mono,
    reported_counts,
)
from support.programs import COVTRACE
from support.targets import children_of

pytestmark = [pytest.mark.root, needs_mono]


@pytest.mark.parametrize("kind", ["flags", "counts"])
def test_sequence_points_are_counted_exactly(kind):
    options = ["--counts"] * (kind == "counts")
    result = covtrace(*options, "--", "mono", build_mono("Counted"), input="run\nrun\n")
    assert result.stdout.split() == ["ready", "201509", "403018"]
    calls = check_counts("Counted.cs", 2, as_flags=not options)
    assert calls["Counted::Small(int)"] == (2000 if options else 1)
    assert calls["Counted::Idle()"] == 0


@needs_dotnet
def test_a_portable_pdb_serves_too():
    libraries = [f"-r:/usr/lib/mono/4.5/{name}.dll" for name in ("mscorlib", "System")]
    flags = ["-nologo", "-noconfig", "-debug:portable", *libraries]
    subprocess.run([DOTNET, compiler(), *flags, SOURCES / "Counted.cs"], check=True)
    result = covtrace("--counts", "--branches", "--", "mono", "Counted.exe", input="run\n")
    assert "Mono counts no branches" in result.stderr and "left out: /" not in result.stderr
    check_counts("Counted.cs")


@needs_dotnet
def test_dotnet_s_rewritten_code_counts_what_mono_counts():
    covtrace("--counts", "--", DOTNET, build_dotnet("Counted", "debug"), input="run\n")
    check_counts("Counted.cs")


def test_an_unhandled_exception_loses_nothing():
    covtrace("--counts", "--", "mono", build_mono("Counted"), input="run\nthrow\n", status=1)
    check_counts("Counted.cs")


def test_function_level_and_test_functions():
    options = ["--level", "function", "--test-function", "*.Contend"]
    covtrace(*options, "--", "mono", build_mono("Counted"), input="run\n")
    functions = read_coverage().functions
    assert (functions["Counted::Small(int)"], functions["Counted::Idle()"]) == (True, False)
    functions = read_coverage("covtrace.db", "--test", "Counted.Contend").functions
    assert (functions["Counted::Contend()"], functions["Counted::Small(int)"]) == (True, False)


def test_a_mark_takes_what_mono_has_counted_so_far(start):
    target = start(COVTRACE, "--counts", "--", "mono", build_mono("Counted"))
    (pid,) = children_of(target.pid)
    target.ask("run")
    covtrace("ctl", "-p", pid, "reset")
    target.ask("run")
    target.finish()
    check_counts("Counted.cs")


def test_nothing_is_not_hit_after_mono_is_killed(start):
    target = start(COVTRACE, "--", "mono", build_mono("Counted"))
    target.ask("run")
    os.kill(*children_of(target.pid), signal.SIGKILL)
    assert target.process.wait() == 128 + signal.SIGKILL
    assert all(count for count, _ in reported_counts("Counted.cs")[0].values())


@pytest.mark.parametrize(
    ("other", "idle"),
    [
        ("mono --version", "not_hit"),
        ("env -u MONO_ENV_OPTIONS mono $0", "unobserved"),
        ("echo copy | mono $0", "unobserved"),
    ],
)
def test_code_that_another_mono_may_have_run_unwatched_is_unobserved(other, idle):
    command = ["sh", "-c", f"mono $0; {other}", build_mono("Counted")]
    covtrace("--module", "Counted.exe", "--", *command, input="run\n")
    states = function_states("Counted.cs")
    assert (states["Counted.Small(int)"], states["Counted.Idle()"]) == ("hit", idle)


def test_the_target_survives_kill_9(start):
    target = start(COVTRACE, "--counts", "--", "mono", build_mono("Counted"))
    target.ask("run")
    os.kill(target.pid, signal.SIGKILL)
    target.process.wait()
    assert [target.ask("run") for _ in range(2)] == ["403018", "604527"]
    target.process.stdin.close()
    assert target.process.stdout.read() == ""


def test_an_attach_says_what_to_run_instead(start):
    target = start("mono", build_mono("Counted"))
    message = covtrace("-p", target.pid, status=1).stderr
    assert "only from its start" in message
    assert "covtrace -- mono" in message
    assert not Path("covtrace.db").exists()
    findings = covtrace("doctor", "-p", target.pid, status=1).stdout
    assert "covtrace -- mono" in findings and "Counted.exe: lines, " in findings


def test_a_profile_has_managed_and_native_frames():
    command = ["profile", "-F", "499", "--format", "folded", "-o", "stacks", "--", "mono"]
    covtrace(*command, build_mono("Counted"), input="burn\n")
    stacks = Path("stacks").read_text().splitlines()
    burning = [stack for stack in stacks if "Counted:Main;Counted:Burn" in stack]
    assert any("Counted:Grind" in stack and "mono_jit_exec" in stack for stack in burning), stacks
