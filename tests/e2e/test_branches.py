"""--branches: which edges there are, which ran, and how often."""

import shutil
import subprocess
from pathlib import Path

import pytest
from support.commands import covtrace
from support.counts import count_of, edges, stated
from support.coverage import check_lines, read_coverage
from support.oracles import gcov_edges
from support.programs import FIXTURES, TOOLCHAINS, build
from support.targets import status_of, traps_during

pytestmark = pytest.mark.root

DECISIONS = "counts/decisions.c"
CROWD = "counts/crowd.c"
PROTECTED = "-fstack-protector-all"


def check_shapes(fixture):
    found = edges(fixture)
    expected = {line: int(count) for line, count in stated(fixture, "edges").items()}
    assert {line: len(found.get(line, [])) for line in expected} == expected


@pytest.mark.parametrize("rounds", [12, 300000], ids=["probes", "stubs"])
@pytest.mark.parametrize("flags", ["", "-fno-pie -no-pie", "-fcf-protection", PROTECTED])
def test_edges_agree_with_gcov(flags, rounds):
    shutil.copy(FIXTURES / "common.h", ".")
    Path("own").mkdir()
    source = shutil.copy(FIXTURES / DECISIONS, "own")
    subprocess.run(["gcc", "--coverage", "-o", "own/decisions", source], check=True)
    expected = gcov_edges(Path("own/decisions").resolve(), rounds)
    assert len(expected) >= 8

    program = build(DECISIONS, f"gcc -O0 {flags}")
    covtrace("--branches", "--counts", "--", program, rounds)
    found = edges(DECISIONS)
    assert {line: sorted(map(count_of, each)) for line, each in found.items()} == expected

    covtrace("--branches", "--", program, rounds)
    states = {line: [edge["state"] for edge in each] for line, each in edges(DECISIONS).items()}
    assert states == {
        line: ["hit" if edge["count"] else "not_hit" for edge in each]
        for line, each in found.items()
    }


@pytest.mark.core
@pytest.mark.parametrize("toolchain", [*TOOLCHAINS, "gcc -O2 -fno-pie -no-pie"])
def test_a_switch_has_its_arms_with_every_compiler(toolchain):
    covtrace("--branches", "--counts", "--", build(DECISIONS, f"{toolchain} {PROTECTED}"), 1100)
    check_lines(DECISIONS)
    found = edges(DECISIONS)
    [switch] = [line for line, count in stated(DECISIONS, "edges").items() if count == "7"]
    assert sorted(map(count_of, found[switch])) == [0, 100, 100, 100, 100, 200, 500]
    assert not [at for at in found if stated(DECISIONS, "edges").get(at) == "0"]


@pytest.mark.parametrize(
    ("fixture", "toolchain"),
    [
        (DECISIONS, f"gcc -O0 {PROTECTED}"),
        (DECISIONS, f"clang -O0 {PROTECTED}"),
        ("counts/unwinds.cpp", "gcc -O0"),
        ("counts/unwinds.cpp", "clang -O0"),
        ("counts/unwinds.cpp", "gcc -O2"),
        ("counts/panics.rs", "rustc"),
        ("counts/deep.go", "go"),
    ],
)
def test_only_the_branches_that_a_person_wrote_are_listed(fixture, toolchain):
    covtrace("--branches", "--", build(fixture, toolchain), 200)
    check_shapes(fixture)


def test_a_hot_one_way_branch_settles_and_spans_still_see_it(start, attach):
    target = start(build(CROWD))
    recording = attach(target.pid, "--branches")
    target.ask("alone 4000000")
    assert int(status_of(target.pid)["stubs"]) > 0
    assert traps_during(target.pid, lambda: target.ask("alone 4000000")) < 50
    for name, rounds in [("none", 0), ("one", 1)]:
        covtrace("ctl", "-p", target.pid, "mark", name)
        target.ask(f"alone {rounds}")
    recording.stop()
    target.finish()
    states = [edge["state"] for each in edges(CROWD).values() for edge in each]
    assert "unobserved" not in states and "not_hit" in states
    for name, ran in [("none", False), ("one", True)]:
        assert read_coverage("covtrace.db", "--test", name).functions["quarter"] == ran


def test_branches_need_lines():
    result = covtrace("--branches", "--level", "function", "--", build(CROWD), status=2)
    assert "--branches needs lines" in result.stderr
