"""Coverage of .NET programs, attached and launched."""

import functools
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from support.commands import covtrace, wait_until
from support.coverage import check_lines, read_coverage
from support.managed import (
    COMPILER_MODULES,
    DOTNET,
    DOTNET_ROOT,
    SOURCES,
    build_dotnet,
    build_emitted,
    check_counts,
    copy_here,
    csc_command,
    function_states,
    needs_dotnet,
    reported_counts,
    start_compiler,
)
from support.programs import COVTRACE

pytestmark = [pytest.mark.root, needs_dotnet]
WORKER = "managed/Worker.cs"
PROGRAMS = {
    "debug": ("Features.cs", functools.partial(build_dotnet, "Features", "debug")),
    "release": ("Features.cs", functools.partial(build_dotnet, "Features", "release")),
    "emitted": ("Emitter.cs", build_emitted),
}
each_program = pytest.mark.parametrize("program", PROGRAMS)
each_kind = pytest.mark.parametrize("kind", ["flags", "counts"])


def options_for(kind):
    return ["--branches", *["--counts"] * (kind == "counts")]


def state_of(function, recording="covtrace.db"):
    """True, False, or None for a function that is unobserved."""
    functions = read_coverage(recording).functions
    return next((state for name, state in functions.items() if f"::{function}(" in name), None)


@each_kind
@each_program
def test_a_launch_is_exact_and_changes_no_result(program, kind):
    source, build = PROGRAMS[program]
    untraced = subprocess.run([DOTNET, build()], input="run\n" * 2, capture_output=True, text=True)
    traced = covtrace(*options_for(kind), "--", DOTNET, build(), input="run\n" * 2)
    assert traced.stdout == untraced.stdout
    check_counts(source, 2, as_flags=kind == "flags")


@each_kind
@each_program
def test_an_attach_is_exact_and_changes_no_result(start, attach, program, kind):
    source, build = PROGRAMS[program]
    # With no tiers all is optimised at once, and so has been inlined when covtrace comes.
    target = start(DOTNET, build(), env={**os.environ, "DOTNET_TieredCompilation": "0"})
    untraced = target.ask("run")
    recording = attach(target.pid, *options_for(kind))
    assert [target.ask("run") for _ in range(3)] == [untraced] * 3
    recording.stop()
    check_counts(source, 3, as_flags=kind == "flags")
    assert target.ask("run") == untraced


def test_generated_methods_are_credited_to_their_source():
    covtrace("--counts", "--", DOTNET, build_dotnet("Features"), input="run\n")
    _, calls = reported_counts("Features.cs")
    assert not [name for name in calls if "MoveNext" in name or "Finally" in name]
    assert calls["Fixture.Features::Async(int)"] == 2
    assert calls["Fixture.Features::Iterator(int)"] == 1
    assert calls["Fixture.Features::NeverAwaited()"] == 0
    assert calls["Fixture.Features::Loop(int)"] == 1
    report = covtrace("report", "--format", "json").stdout
    assert "Fixture.Features.Lambdas.Twice(int)" in report
    assert "Fixture.Features.Lambdas.lambda@" in report
    assert "Fixture.Box.Put(T0)" in report


@pytest.mark.parametrize("symbols", ["embedded", "elsewhere"])
def test_symbols_need_not_lie_beside_the_assembly(symbols):
    program = copy_here(build_dotnet("Worker", "embedded" if symbols == "embedded" else "release"))
    os.mkdir("symbols")
    if symbols == "elsewhere":
        shutil.move("Worker.pdb", "symbols")
    covtrace("--debug-dir", "symbols", "--", DOTNET, program, input="first\n")
    check_lines(WORKER, "first")


def test_filters_choose_methods():
    covtrace("--function", "*.Second", "--", DOTNET, build_dotnet("Worker"), input="first\n")
    assert read_coverage().functions == {"Fixture.Worker::Second()": False}
    command = ["--exclude", "*/Worker.cs", "--", DOTNET, build_dotnet("Worker")]
    assert "no method of" in covtrace(*command, input="", status=1).stderr


def test_code_that_an_attach_cannot_reach_is_unobserved(start, attach):
    target = start(DOTNET, build_dotnet("Worker"))
    target.ask("spin")
    target.ask("compile")
    for _ in range(2):
        recording = attach(target.pid)
        target.ask("wait")
        assert target.ask("evaluate") == "6"
        summary = recording.stop()
        check_lines(WORKER, "spin")
        assert [state_of(name) for name in ("Main", "Spin", "InSpin")] == [None] * 3
        assert [state_of(name) for name in ("Generic`1", "InExpression")] == [None] * 2
        assert "inlined into dynamic code" in summary


@pytest.mark.parametrize("begins", ["before", "during"])
def test_a_loop_is_optimised_across_the_start_or_the_end_of_a_recording(start, attach, begins):
    target = start(DOTNET, build_dotnet("Worker"))
    if begins == "before":
        target.ask("ascend")
    recording = attach(target.pid, "--counts")
    if begins == "during":
        target.ask("ascend")
        recording.stop()
    assert target.ask("summit") == "999999"
    if begins == "before":
        recording.stop()
        assert reported_counts("Worker.cs")[1]["Fixture.Worker::Step(int)"] == 999998


def test_a_launch_runs_as_the_user_who_typed_sudo(open_folder):
    os.mkdir("lib")
    script = f"mount --rbind {DOTNET_ROOT.parent} lib && exec {COVTRACE} -- lib/dotnet/dotnet $0"
    subprocess.run(
        ["unshare", "--mount", "sh", "-c", script, copy_here(build_dotnet("Worker"))],
        env={**os.environ, "SUDO_UID": "65534", "SUDO_GID": "65534"},
        input=b"first\n",
        check=True,
    )
    check_lines(WORKER, "first")


def test_a_fresh_process_has_nothing_else_unobserved(start, attach):
    target = start(DOTNET, build_dotnet("Worker"))
    attach(target.pid).stop()
    check_lines(WORKER)
    assert [state_of(name) for name in ("Main", "Spin", "InSpin")] == [None, False, False]


@pytest.mark.parametrize("context", ["", "collectible"])
def test_an_assembly_that_is_loaded_later(start, attach, context):
    target = start(DOTNET, build_dotnet("Worker"))
    recording = attach(target.pid)
    assert target.ask(f"load {build_dotnet('Plugin')} {context}".strip()) == "hello"
    summary = recording.stop()
    if context:
        assert read_coverage().lines("Plugin.cs") == {}
        assert "rewritten" in summary
    else:
        check_lines("managed/Plugin.cs")


@pytest.mark.parametrize(("order", "state"), [("load copy", "hit"), ("copy load", "unobserved")])
def test_what_a_copy_in_memory_ran_is_never_called_not_hit(order, state):
    """By itself the copy has no symbols, so it is watched only if its file came first."""
    commands = "".join(f"{verb} {build_dotnet('Plugin')}\n" for verb in order.split())
    covtrace("--", DOTNET, build_dotnet("Worker"), input=commands)
    assert function_states("Plugin.cs") == {"Plugin.Greet()": "hit", "Plugin.Leave()": state}
    check_lines(WORKER)


def test_marks_and_reset(start, attach):
    target = start(DOTNET, build_dotnet("Worker"))
    recording = attach(target.pid, "--counts")
    target.ask("second")
    covtrace("ctl", "-p", target.pid, "reset")
    for span in ("one", "two"):
        covtrace("ctl", "-p", target.pid, "mark", span)
        target.ask("first")
    covtrace("ctl", "-p", target.pid, "mark", "idle")
    recording.stop()
    check_lines(WORKER, "first")
    assert reported_counts("Worker.cs")[1]["Fixture.Worker::First()"] == 2
    for span, scenario in [("one", "first"), ("two", "first"), ("idle", None)]:
        check_lines(WORKER, scenario, read_coverage("covtrace.db", "--test", span))


def test_test_functions_begin_spans():
    covtrace("--test-function", "*.Test*", "--", DOTNET, build_dotnet("Worker"), input="tests\n")
    for test, scenario in [("TestOne", "first"), ("TestTwo", "second")]:
        span = read_coverage("covtrace.db", "--test", f"Fixture.Worker.{test}")
        check_lines(WORKER, scenario, span)


def is_recorded(pid):
    return "covtrace-hits" in Path(f"/proc/{pid}/maps").read_text()


@pytest.mark.parametrize("how", ["attached", "launched"])
def test_the_target_survives_kill_9_and_is_recorded_again(start, attach, how):
    command = [DOTNET, build_dotnet("Worker")]
    if how == "attached":
        target = start(*command)
        pid, recorder = target.pid, attach(target.pid, "--counts").process
    else:
        target = start(COVTRACE, "--counts", "--", *command)
        recorder = target.process
        pid = int(Path(f"/proc/{target.pid}/task/{target.pid}/children").read_text())
    target.ask("spin")
    assert is_recorded(pid)
    os.kill(recorder.pid, signal.SIGKILL)
    wait_until(lambda: not is_recorded(pid), "the agent to give the code back")
    assert target.ask("wait") == "spinning"
    recording = attach(pid)
    target.ask("wait")
    target.ask("second")
    recording.stop()
    check_lines(WORKER, {"spin", "second"})
    target.process.stdin.close()


def test_a_script_s_runtimes_share_one_recording():
    script = f"for word in first second; do echo $word | {DOTNET} {build_dotnet('Worker')}; done"
    covtrace("--module", "Worker.dll", "--", "sh", "-c", script)
    check_lines(WORKER, {"first", "second"})


@pytest.mark.parametrize("how", ["launched", "attached"])
def test_the_compiler_emits_the_same_bytes_with_all_its_methods_rewritten(spawn, attach, how):
    source = (SOURCES / "Features.cs").read_text()
    command = csc_command("-", "Features.dll", "-optimize+")
    subprocess.run(command, input=source, text=True, check=True)
    untraced = Path("Features.dll").read_bytes()
    os.unlink("Features.dll")
    options = ["--level", "function", *COMPILER_MODULES]
    if how == "launched":
        summary = covtrace(*options, "--", *command, input=source).stderr
        assert "nobserved" not in summary
    else:
        compiler = start_compiler(spawn, command)
        recording = attach(compiler.pid, *options, "--counts")
        compiler.communicate(source)
        summary = recording.wait()
        assert compiler.returncode == 0
        # About twenty calls are under way, and the rest is what ReadyToRun inlined into them.
        stale = re.search(r"(\d+) functions, because its method was running", summary)
        assert 40 < int(stale[1]) < 500
    assert Path("Features.dll").read_bytes() == untraced
    hit, watched = map(int, re.search(r"(\d+)/(\d+) .* Total", summary).groups())
    assert 10_000 < hit < 50_000 < watched, summary


def test_the_f_sharp_compiler_emits_the_same_bytes_with_its_lines_and_branches_counted():
    """It has its symbols embedded, and is full of tail calls and switches."""
    (folder,) = DOTNET_ROOT.glob("sdk/*/FSharp")
    Path("sum.fs").write_text("module Sum\nlet rec sum = function [] -> 0 | x :: r -> x + sum r\n")
    libraries = [
        folder / "FSharp.Core.dll",
        *DOTNET_ROOT.glob("packs/*.NETCore.App.Ref/*/ref/*/*.dll"),
    ]
    flags = ["--noframework", "--targetprofile:netcore", "--deterministic+", "--target:library"]
    command = [DOTNET, folder / "fsc.dll", *flags, *(f"-r:{path}" for path in libraries), "sum.fs"]
    subprocess.run(command, check=True)
    untraced = Path("sum.dll").read_bytes()
    os.unlink("sum.dll")
    summary = covtrace("--module", "FSharp.*", "--branches", "--counts", "--", *command).stderr
    assert Path("sum.dll").read_bytes() == untraced
    lines, _, edges = map(int, re.findall(r"(\d+)/\d+", re.search(".* Total", summary)[0]))
    assert lines > 10_000 and edges > 5_000 and "rewritten" not in summary
