"""covtrace trace, and the stacks of first hits in a recording."""

import json
import os
import re
import signal
import subprocess
import time
from pathlib import Path

import pytest
from support.commands import TIMEOUT, covtrace, wait_until
from support.profiles import fixture, line_of, run
from support.programs import COVTRACE, FIXTURES, TOOLCHAINS, build_with_library
from support.targets import changed_bytes

pytestmark = pytest.mark.root


def trace_launch(*arguments, **options):
    result = covtrace("trace", "--format", "json", "-o", "calls.json", *arguments, **options)
    return [*map(json.loads, Path("calls.json").read_text().splitlines())], result


def names(entry):
    return [frame["function"] for frame in entry["stack"]]


@pytest.fixture
def trace(spawn):
    def begin(pid, *options, stdout=subprocess.PIPE):
        command = (COVTRACE, "trace", "-p", pid, "--function", "helper", "--ready-file", "ready")
        pipes = {"stdout": stdout, "stderr": subprocess.PIPE, "text": True}
        tracer = spawn(*command, *options, **pipes)
        wait_until(lambda: Path("ready").exists() or tracer.poll() is not None, "the attach")
        assert tracer.poll() is None, tracer.stderr.read()
        return tracer

    return begin


def stop(tracer):
    tracer.send_signal(signal.SIGINT)
    output, messages = tracer.communicate(timeout=TIMEOUT)
    assert tracer.returncode == 0, messages
    return output, messages


def test_entries_stream_while_the_target_runs(start, trace):
    target = start(fixture("callers.c"))
    tracer = trace(target.pid)
    target.ask("old 1")
    pattern = rf"\d\d:\d\d:\d\d\.\d{{6}} {target.pid}/{target.pid} callers: helper\n"
    assert re.fullmatch(pattern, tracer.stdout.readline())
    assert "traced 1 call\n" in stop(tracer)[1]
    assert changed_bytes(target.pid) == 0


@pytest.mark.core
def test_text_shows_the_stack_with_inlined_frames_and_lines(start, trace):
    target = start(fixture("callers.c"))
    tracer = trace(target.pid, "--stacks")
    target.ask("old 1")
    assert re.search(
        r"callers: helper\n    helper  \S+\n"
        rf"    tucked_away  \S+/callers.c:{line_of('callers.c', 'tucked_away')}\n    old_way  \S+\n"
        rf"    main  \S+/callers.c:{line_of('callers.c', 'main')}\n(.*\n)*    _start\n$",
        stop(tracer)[0],
    )


@pytest.mark.parametrize(
    ("toolchain", "options"),
    [*((toolchain, ()) for toolchain in TOOLCHAINS), ("gcc -O2", ("--avoid", "uprobe-multi"))],
)
def test_each_call_has_its_own_stack_from_the_first_moment(toolchain, options):
    before = time.time_ns()
    command = ("--function", "helper", "--stacks", *options, "--", fixture("callers.c", toolchain))
    calls, result = trace_launch(*command, input="old 2\nnew 3\n")
    assert result.stdout == "ready\n2\n5\n"
    old, new = ["helper", "tucked_away", "old_way"], ["helper", "new_way", "main"]
    assert [names(call)[:3] for call in calls] == [old] * 2 + [new] * 3
    assert all(names(call)[-1] == "_start" and not call["cut"] for call in calls)
    assert all(before < call["time"] < time.time_ns() for call in calls)
    assert {(call["thread"], call["pid"] - call["tid"]) for call in calls} == {("callers", 0)}


@pytest.mark.parametrize("flags", ["", "-ldflags=-s"])
def test_go_gives_one_entry_for_each_call(flags):
    program = fixture("growing.go", f"go {flags}")
    options = ("--function", "main.descend", "--stacks", "--limit", 10000)
    calls, result = trace_launch(*options, "--", program)
    assert result.stdout == run(program)
    depths = [names(call).count("main.descend") for call in calls]
    assert sorted(depths) == sorted([*range(1, 101)] * 30)
    assert {tuple(names(call)[-2:]) for call in calls} == {("main.main.func1", "runtime.goexit")}


def test_the_limit_spares_the_target_and_says_what_it_skipped():
    options = ("--function", "helper", "--limit", 50)
    calls, result = trace_launch(*options, "--", fixture("callers.c"), input="new 200000000\n")
    assert result.stdout == "ready\n200000000\n"
    seconds = (calls[-1]["time"] - calls[0]["time"]) // 10**9 + 2
    assert 50 <= len(calls) <= 51 * seconds
    assert re.search(r"skipped at least [1-9]\d* more", result.stderr)


def test_a_reader_that_stalls_holds_nothing_up_and_one_that_leaves_ends_the_trace(start, trace):
    target = start(fixture("callers.c"))
    tracer = trace(target.pid, "--stacks", "--limit", 100000)
    assert target.ask("old 3000") == "3000"
    assert "helper" in tracer.stdout.readline()
    assert target.ask("new 3000") == "6000"
    tracer.stdout.close()
    assert tracer.wait(TIMEOUT) == 0
    assert changed_bytes(target.pid) == 0


@pytest.mark.parametrize("options", [(), ("-o", "/dev/full")])
def test_a_trace_that_cannot_be_written_fails_and_says_why(start, trace, options):
    target = start(fixture("callers.c"))
    with open("/dev/full", "w") as full:
        tracer = trace(target.pid, *options, stdout=full)
    assert target.ask("old 1") == "1"
    assert tracer.wait(TIMEOUT) == 1
    assert re.search("cannot write .*: No space left", tracer.stderr.read())


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ((), 2, "--function GLOB"),
        (("--function", "helper", "--format", "xml"), 2, "neither text nor json"),
        (("--function", "no_such_name"), 1, "match nothing"),
    ],
)
def test_bad_input_is_named(start, arguments, status, message):
    target = start(fixture("callers.c"))
    assert message in covtrace("trace", "-p", target.pid, *arguments, status=status).stderr


def first_callers(name):
    report = covtrace("report", "--callers", name).stdout
    return re.findall(r"^ +(?:#\d+ +)?(\w+)", report, re.M)


@pytest.mark.parametrize("level", ["line", "function"])
def test_a_recording_keeps_the_stack_of_each_first_hit(level):
    covtrace("--stacks", "--level", level, "--", fixture("callers.c"), input="old 2\nnew 2\n")
    assert first_callers("helper")[:4] == ["helper", "tucked_away", "old_way", "main"]
    assert first_callers("tucked_away")[:3] == ["tucked_away", "old_way", "main"]
    assert first_callers("new_way")[:2] == ["new_way", "main"]
    assert first_callers("main")[-1] == "_start"


def test_a_reset_forgets_the_stacks(start, attach):
    target = start(fixture("callers.c"))
    recording = attach(target.pid, "--stacks")
    target.ask("old 1")
    covtrace("ctl", "-p", target.pid, "reset")
    target.ask("new 1")
    recording.stop()
    assert first_callers("helper")[:2] == ["helper", "new_way"]


def test_the_library_offers_samples_to_consumers():
    client = build_with_library(FIXTURES / "consumers.c")
    command = [client, fixture("shares.c"), "3"]
    environment = {**os.environ, "SAMPLE": "1"}
    result = subprocess.run(command, capture_output=True, text=True, env=environment, check=True)
    samples = {row.split()[0]: int(row.split()[5]) for row in result.stderr.splitlines()}
    assert samples["all"] == pytest.approx(300, rel=0.3)
    assert samples["one_function"] == samples["removed"] == 0
