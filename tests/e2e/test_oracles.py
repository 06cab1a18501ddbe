"""On deterministic runs of real programs, lines agree with gcov and blocks with callgrind."""

import re
import shutil
import struct
from collections import Counter
from pathlib import Path

import pytest
from support import debian
from support.commands import covtrace
from support.coverage import read_coverage
from support.oracles import callgrind_counts, gcov_lines, instructions, link_base
from support.planning import PROGRAMS
from support.stored import point_counts

pytestmark = pytest.mark.root

RUNS = {
    "lua": (debian.steady_lua, ["steady.lua"]),
    "sqlite": (debian.speedtest1, ["--memdb", "--size", "1"]),
}
each_run = pytest.mark.parametrize(("build", "arguments"), RUNS.values(), ids=RUNS.keys())

JUMP = re.compile(r"\b(return|goto|break|continue)\b")
START_UP = re.compile(r"_start|(de)?register_tm_clones|__do_global_dtors_aux|frame_dummy")
PADDING = re.compile(r"(data16 |cs )*nop|xchg +%ax,%ax")


@pytest.fixture(autouse=True)
def with_script(in_scratch_folder):
    shutil.copy(PROGRAMS / "steady.lua", ".")


def under_one_name(program):
    """Lua keeps its arguments in its heap, so their lengths decide when it collects garbage."""
    Path("program").unlink(missing_ok=True)
    Path("program").symlink_to(program)
    return "./program"


def by_name(per_file):
    return {(Path(path).name, n): value for path, lines in per_file for n, value in lines}


@each_run
def test_lines_agree_with_gcov(build, arguments):
    counting = build("-O0 --coverage")
    expected, partly_run = gcov_lines(counting, *arguments, run_as=under_one_name(counting))
    covtrace("--", under_one_name(build("-O0")), *arguments)
    files = read_coverage().files
    found = by_name((path, lines.items()) for path, lines in files.items())
    text = by_name((path, enumerate(Path(path).read_text().splitlines(), 1)) for path in files)

    shared = found.keys() & expected.keys()
    assert len(shared) > 0.9 * len(expected) and sum(found[line] for line in shared) > 3000
    # gcc gives a jump's line to the block that it jumps to, so gcov counts other ways there too.
    for line in (line for line in shared if expected[line] and not found[line]):
        assert line in partly_run and JUMP.search(text[line]), (line, text[line])
    # Of a conditional expression over several lines, gcov counts a line only for its arm.
    for line in (line for line in shared if found[line] and not expected[line]):
        assert " ? " in text[line] and ";" not in text[line], (line, text[line])
    # gcov leaves out what has only a prologue or an epilogue: braces, and ends of parameter lists.
    for line in found.keys() - shared:
        assert re.search(r"^\s*}|{\s*(/\*.*)?$", text[line]), (line, text[line])


def hit_addresses():
    covtrace("report", "--format", "drcov", "-o", "blocks.drcov")
    records = re.split(rb"BB Table: \d+ bbs\n", Path("blocks.drcov").read_bytes(), maxsplit=1)[1]
    runs = struct.iter_unpack("<IHH", records)
    return {address for start, size, _ in runs for address in range(start, start + size)}


@each_run
def test_blocks_and_their_counts_agree_with_callgrind(build, arguments):
    program = build("-O2")
    base = link_base(program)
    code = {
        address - base: (function, text)
        for address, (function, text) in instructions(program).items()
        if not START_UP.fullmatch(function) and not PADDING.match(text)
    }
    counts = Counter({at - base: n for at, n in callgrind_counts(program, *arguments).items()})
    expected = counts.keys() & code.keys()
    covtrace("--function", "*", "--", program, *arguments)
    found = hit_addresses() & code.keys()
    assert len(expected) > 10000
    assert not {hex(address): code[address] for address in found - expected}
    # A block of nothing but a locked instruction has no safe site, and is unobserved.
    assert not {hex(at): code[at] for at in expected - found if not code[at][1].startswith("lock")}

    summary = covtrace(
        "--counts", "--branches", "--function", "*", "--", program, *arguments
    ).stderr
    assert "too much" not in summary
    # callgrind counts each round of a rep prefix.
    counted = {
        address: count
        for start, size, count in point_counts()
        for address in range(start, start + size)
        if address in code and not code[address][1].startswith(("lock", "rep "))
    }
    assert max(counted.values()) > 10000 and len(counted) > 0.99 * len(code)
    assert not {hex(at): (code[at], n, counts[at]) for at, n in counted.items() if n != counts[at]}


@each_run
def test_the_few_probes_of_function_level_find_every_function(build, arguments):
    covtrace("--", build("-O2"), *arguments)
    expected = read_coverage().functions
    covtrace("--level", "function", "--", build("-O2"), *arguments)
    assert sum(expected.values()) > 500
    assert read_coverage().functions.items() >= expected.items()
