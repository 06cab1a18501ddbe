"""Stacks are whole without frame pointers, or say that they are cut."""

import shutil
import sys

import pytest
from support import debian
from support.profiles import (
    PYTHON_WORK,
    Profiling,
    fixture,
    profile_command,
    run,
    start_redis,
)

pytestmark = pytest.mark.root

CUT = r"\[cut\]"
START = ("_start", "__libc_start_main", ".*", "main")
FIRST_FRAME = r"_start|(__GI___)?clone3?|(libc\.so\.6|ld-linux.*)\+0x.*"
SIGNAL = ("interrupted", r"__restore_rt|libc\.so\.6\+0x.*", "handler", "leaf")
AWKWARD = {
    "signal": SIGNAL,
    "altstack": SIGNAL,
    "realigned": ("realigned", "leaf"),
    "crowded": ("crowded", "leaf"),
    "noreturn": ("ends_in_call", "never_returns", "leaf"),
    "frame-pointer": ("with_frame_pointer", "leaf"),
    "500": (*["recurse"] * 500, "leaf"),
}
CORE = {"signal": pytest.mark.core, "crowded": pytest.mark.core}


def assert_all_pass_through(stacks, last, chain):
    assert stacks.through(last).total() >= 20
    assert stacks.through(last) == stacks.through(*chain)


@pytest.mark.parametrize("name", [pytest.param(name, marks=CORE.get(name, ())) for name in AWKWARD])
def test_awkward_stacks_are_whole(name):
    stacks, _ = profile_command(fixture("awkward.c"), name)
    assert_all_pass_through(stacks, "leaf", (*START, *AWKWARD[name]))


@pytest.mark.parametrize(
    "toolchain",
    [
        "gcc -O0",
        "gcc -O3 -flto",
        "clang -O0",
        "clang -O2 -fuse-ld=lld",
        "gcc -O2 -no-pie",
        "gcc -O2 -static",
        "gcc -O2 -static-pie",
        "gcc -O2 -fno-asynchronous-unwind-tables -gz",
        "gcc -O2 -gdwarf-4 -gsplit-dwarf",
    ],
)
def test_every_kind_of_build_unwinds(toolchain):
    stacks, _ = profile_command(fixture("awkward.c", toolchain), "signal")
    assert_all_pass_through(stacks, "leaf", (*START, *SIGNAL))


def test_unwind_information_in_a_separate_debug_file():
    shutil.copy(fixture("awkward.c", "gcc -O2 -fno-asynchronous-unwind-tables"), "program")
    run("objcopy", "--only-keep-debug", "program", "program.debug")
    run("objcopy", "--strip-all", "--add-gnu-debuglink=program.debug", "program")
    stacks, _ = profile_command("./program", "3")
    assert_all_pass_through(stacks, "leaf", (*START, *["recurse"] * 3, "leaf", "burn"))


@pytest.mark.core
def test_the_vdso_unwinds():
    stacks, _ = profile_command(fixture("awkward.c"), "vdso")
    in_vdso = stacks.through("clock_gettime", r".*clock_gettime|\[vdso\].*")
    assert in_vdso.total() >= 20
    assert in_vdso == in_vdso.through(*START, "read_clock")


@pytest.mark.parametrize(
    ("name", "outermost", "reason"),
    [("2000", "recurse", "deeper than 512"), ("nothing", "with_nothing", "neither unwind tables")],
)
def test_a_cut_stack_says_so(name, outermost, reason):
    stacks, result = profile_command(fixture("awkward.c"), name)
    assert_all_pass_through(stacks, "leaf", ("awkward", CUT, outermost))
    assert reason in result.stderr


@pytest.mark.parametrize("flags", ["", "-ldflags=-s"])
def test_go_keeps_the_caller_of_a_function_without_a_frame(flags):
    stacks, _ = profile_command(fixture("growing.go", f"go {flags}"), "spin")
    chain = ("runtime.goexit", "runtime.main", "main.main", "main.spin", "main.frameless")
    assert_all_pass_through(stacks, "main.frameless", chain)


def assert_nearly_all_whole(stacks, process):
    assert stacks.total() >= 1000
    assert stacks.percent(process, FIRST_FRAME) >= 99.5, stacks.through(CUT)


def test_redis_stacks_are_whole(spawn):
    redis, load = start_redis(spawn, debian.redis())
    profiling = Profiling(spawn, redis.pid, "-F", 2999)
    run(*load, "-n", 100000)
    profiling.stop()
    stacks = profiling.stacks()
    assert_nearly_all_whole(stacks, "redis-server")
    assert stacks.through("main", "aeMain", "aeProcessEvents").through("processCommand", "call")


def test_cpython_stacks_are_whole(spawn, start):
    python = start(sys.executable, "-c", PYTHON_WORK, 1)
    profiling = Profiling(spawn, python.pid, "-F", 2999)
    python.finish()
    stacks = profiling.stacks()
    assert_nearly_all_whole(stacks, "python.*")
    assert stacks.percent("_PyEval_EvalFrameDefault") > 80


def test_cpp_stacks_are_whole_and_demangled(spawn, start):
    program = start(fixture("library.cpp"), 1)
    profiling = Profiling(spawn, program.pid, "-F", 2999)
    program.finish()
    stacks = profiling.stacks()
    assert_nearly_all_whole(stacks, "library")
    assert stacks.through(r"shop::restock\(double\)", r"shop::Index<.*>::add\(.*\)", "__cxa_throw")
