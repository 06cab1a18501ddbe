"""C++, Rust and Go: lines, readable names and the default filters."""

from pathlib import Path

import pytest
from support.commands import covtrace
from support.coverage import check_lines
from support.planning import record, stripped
from support.programs import TOOLCHAINS, build

pytestmark = pytest.mark.root
FUNCTION_LEVEL = ["--level", "function"]
GO_FUNCTIONS = {"main.descend": True, "main.recovers.func1": True, "main.neverCalled": False}


def file_names(coverage):
    return {Path(path).name for path in coverage.files}


def states_named(coverage, word):
    return {state for title, state in coverage.functions.items() if word in title}


@pytest.mark.parametrize("toolchain", [*TOOLCHAINS, "gcc -O2 -fdebug-types-section -gdwarf-4"])
def test_cpp_is_hit_if_any_copy_ran(toolchain):
    program = build("programs/copies.cpp", toolchain)
    coverage = record(program)
    check_lines("programs/copies.cpp", coverage=coverage)
    assert file_names(coverage) == {"copies.cpp"}
    assert (
        states_named(coverage, "shapes::twice<int>(int)")
        == states_named(coverage, "Guard::~Guard()")
        == {True}
    )
    assert states_named(coverage, "ran_once") == {True} and states_named(
        coverage, "ran_nowhere"
    ) == {False}
    assert record(program, options=FUNCTION_LEVEL).functions == coverage.functions


def test_cpp_filters_take_readable_names_and_system_headers():
    program = build("programs/copies.cpp", "gcc -O2")
    coverage = record(program, options=["--function", "shapes::Guard::~Guard"])
    assert coverage.functions == {"shapes::Guard::~Guard()": True}
    assert True in record(program, options=["--include", "*"]).lines("stl_vector.h").values()


@pytest.mark.parametrize("flags", ["-Copt-level=0", "-Copt-level=2", "-Copt-level=3 -Clto"])
def test_rust_is_hit_if_any_instance_ran(flags):
    program = build("programs/generics.rs", f"rustc {flags}")
    coverage = record(program)
    check_lines("programs/generics.rs", coverage=coverage)
    assert file_names(coverage) == {"generics.rs"} and "without debug" not in coverage.summary
    states = coverage.functions
    assert states["generics::show"] is states["generics::inlined"] is True
    assert states["generics::never_called"] is False
    assert record(program, options=FUNCTION_LEVEL).functions == coverage.functions


def test_rust_without_its_own_debug_information_gives_its_own_functions():
    coverage = record(
        stripped(build("programs/generics.rs", "rustc -Copt-level=2"), "--strip-debug")
    )
    assert "functions only" in coverage.summary
    states = coverage.functions
    assert states["generics::show"] is True and states["generics::never_called"] is False
    assert not [title for title in states if title.startswith(("std::", "core::", "<alloc::"))]


@pytest.mark.parametrize("flags", ["", "-gcflags=-N", "-trimpath", "-buildmode=pie"])
def test_go_survives_growing_stacks_and_panics(flags):
    coverage = record(build("programs/stacks.go", f"go {flags}"))
    check_lines("programs/stacks.go", coverage=coverage)
    assert file_names(coverage) == {"stacks.go"}
    assert coverage.functions.items() >= {**GO_FUNCTIONS, "main.inlined": True}.items()


@pytest.mark.parametrize("flags", ["", "-trimpath", "-buildmode=pie"])
def test_stripped_go_gives_its_own_functions(flags):
    coverage = record(stripped(build("programs/stacks.go", f"go {flags}")))
    assert coverage.functions.items() >= GO_FUNCTIONS.items()
    assert all(name.startswith("main.") for name in coverage.functions)


def test_go_runs_with_its_whole_runtime_probed():
    coverage = record(build("programs/stacks.go", "go"), options=["--include", "*"])
    check_lines("programs/stacks.go", coverage=coverage)
    assert coverage.functions["runtime.newstack"] and coverage.functions["runtime.gopanic"]


def test_stripped_go_is_found_where_only_a_relocation_says():
    toolchain = "go -buildmode=pie -ldflags=-extldflags=-fuse-ld=lld"
    coverage = record(stripped(build("programs/with_c.go", toolchain)))
    assert coverage.functions["main.main"] and coverage.functions["main.neverCalled"] is False


def test_go_and_its_c_are_covered_together():
    coverage = record(build("programs/with_c.go", "go"))
    check_lines("programs/with_c.go", coverage=coverage)
    assert file_names(coverage) == {"with_c.go"}


@pytest.mark.parametrize("is_stripped", [False, True])
def test_go_has_one_entry_for_each_call_although_stacks_grow(is_stripped):
    program = build("programs/stacks.go", "go")
    program = stripped(program) if is_stripped else program
    covtrace(
        "trace", "--function", "main.descend", "--format", "json", "-o", "calls", "--", program
    )
    goroutines, depth = 4, 50
    assert len(Path("calls").read_text().splitlines()) == goroutines * depth
