"""Runtimes that refuse, symbols that are damaged, and agents that break the protocol."""

import os
import shutil
import signal
import sys
from pathlib import Path

import pytest
from support.commands import covtrace
from support.coverage import check_lines
from support.managed import DOTNET, SOURCES, build_dotnet, copy_here, needs_dotnet
from support.targets import suspend

pytestmark = pytest.mark.root
STAND_IN = [sys.executable, "-IS", SOURCES / "stand_in.py"]


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ("version=6.0.36", "runs .NET 6.0.36, which is too old"),
        ("unknown=80131385", "runs .NET 5 or older, which is too old"),
        ("refuse=8013136a", "another profiler is present"),
        ("refuse=8007007e", "could not load the library"),
        ("refuse=80131371", "has not finished starting"),
        ("refuse=8000ffff", "HRESULT 0x8000ffff"),
        ("hang-up", "hung up without an answer"),
        ("garbage", "an answer that is not .NET's"),
        ("silence", "did not answer in time"),
    ],
)
def test_an_answer_of_the_diagnostics_socket_names_its_cause(start, answer, cause):
    target = start(*STAND_IN, "runtime", answer, env={"TMPDIR": os.getcwd()})
    timeout = "2s" if answer in ("silence", "refuse=80131371") else "60s"
    result = covtrace("-p", target.pid, "--module", "App.dll", "--timeout", timeout, status=1)
    assert cause in result.stderr
    assert not list(Path().glob("covtrace*"))


@needs_dotnet
@pytest.mark.parametrize(
    ("variable", "cause"),
    [
        ("DOTNET_EnableDiagnostics", "diagnostics disabled"),
        ("DOTNET_EnableDiagnostics_Profiler", "profiler diagnostics are disabled"),
        ("DOTNET_ProfAPI_RejitOnAttach", "does not let code be rewritten"),
    ],
)
def test_a_runtime_that_forbids_the_attach_runs_on(start, variable, cause):
    target = start(DOTNET, build_dotnet("Worker"), env={**os.environ, variable: "0"})
    assert cause in covtrace("doctor", "-p", target.pid, status=1).stdout
    assert cause in covtrace("-p", target.pid, status=1).stderr
    assert target.ask("first") == "first"
    target.finish()


@needs_dotnet
def test_doctor_tells_of_the_runtime_and_the_symbols_and_loads_nothing(start, attach):
    program = copy_here(build_dotnet("Worker"))
    target = start(DOTNET, program)
    os.mkdir("symbols")
    shutil.move("Worker.pdb", "symbols")
    findings = covtrace("doctor", "-p", target.pid).stdout
    assert "ok       a .NET runtime that can be attached to" in findings
    assert f"limited  {program}: no lines, " in findings and "or give --debug-dir" in findings
    assert "libcoreclr" not in findings and "System." not in findings
    assert "covtrace-agent" not in Path(f"/proc/{target.pid}/maps").read_text()
    attach(target.pid).stop()
    findings = covtrace("doctor", "-p", target.pid, "--debug-dir", "symbols").stdout
    assert "can be attached to" in findings and f"ok       {program}: lines, " in findings


def test_doctor_tells_of_another_profiler(start):
    environment = {"TMPDIR": os.getcwd(), "CORECLR_PROFILER_PATH": "/opt/libcoreclr.so"}
    target = start(*STAND_IN, "runtime", "version=10.0.0", env=environment)
    assert "another profiler is present" in covtrace("doctor", "-p", target.pid).stdout


@needs_dotnet
def test_a_launch_beside_another_profiler_is_refused():
    environment = {**os.environ, "CORECLR_ENABLE_PROFILING": "1"}
    result = covtrace("--", DOTNET, build_dotnet("Worker"), env=environment, status=1)
    assert "another profiler" in result.stderr and not result.stdout


@needs_dotnet
def test_a_stopped_process_times_out_and_can_be_recorded_afterwards(start, attach):
    target = start(DOTNET, build_dotnet("Worker"))
    suspend(target.pid)
    assert "did not answer" in covtrace("-p", target.pid, "--timeout", "2s", status=1).stderr
    target.process.send_signal(signal.SIGCONT)
    recording = attach(target.pid)
    target.ask("first")
    recording.stop()
    check_lines("managed/Worker.cs", "first")


@needs_dotnet
@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        ("cut", "is damaged or cut short"),
        ("foreign", "belongs to another build"),
        ("windows", "is a Windows PDB"),
        ("missing", "has no symbols"),
    ],
)
def test_without_sound_symbols_only_functions_are_recorded(damage, cause):
    program, symbols = copy_here(build_dotnet("Worker")), Path("Worker.pdb")
    if damage == "cut":
        symbols.write_bytes(symbols.read_bytes()[:900])
    elif damage == "foreign":
        shutil.copy(build_dotnet("Plugin").with_suffix(".pdb"), symbols)
    elif damage == "windows":
        symbols.write_bytes(b"Microsoft C/C++ MSF 7.00\r\n" + bytes(100))
    else:
        symbols.unlink()
    result = covtrace("--level", "line", "--", DOTNET, program, input="first\n", status=1)
    assert cause in result.stderr and result.stdout == "ready\nfirst\n"
    summary = covtrace("--", DOTNET, program, input="first\n").stderr
    assert damage == "missing" or cause in summary
    assert "First()" in summary and "Worker.cs" not in summary


def run_agent(mistake, status):
    command = [*STAND_IN, "agent", build_dotnet("Plugin"), mistake]
    return covtrace("--module", "Plugin.dll", "--", *command, status=status)


@needs_dotnet
@pytest.mark.parametrize(
    "mistake", ["short", "long", "unterminated", "verb", "assembly", "first", "test"]
)
def test_a_bad_request_is_refused_and_leaves_nothing_not_hit(mistake):
    result = run_agent(mistake, 0)
    assert result.stdout.split() == ["granted"] * 3 + ["refused"]
    assert "the agent in process" in result.stderr
    assert "Unobserved: 2 lines and 2 functions" in result.stderr


@needs_dotnet
@pytest.mark.parametrize("mistake", ["version", "secret"])
def test_an_allocation_is_checked(mistake):
    result = run_agent(mistake, 1)
    assert result.stdout == "refused\n"
    assert ("speaks version 2" in result.stderr) == (mistake == "version")


@needs_dotnet
def test_the_buffer_s_content_is_not_trusted():
    result = run_agent("scribble", 0)
    assert result.stdout.split()[-1] == "sealed"
    assert "Unobserved: 2 lines and 2 functions" in result.stderr
