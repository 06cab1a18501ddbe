"""libcovtrace, as a program that links with it sees it."""

import os
import re
import subprocess
from collections import namedtuple
from pathlib import Path

import pytest
from support.commands import wait_until
from support.programs import BUILD, FIXTURES, ROOT, build, build_with_library
from support.targets import changed_bytes, has_stubs

Tally = namedtuple("Tally", "modules methods points entries samples cleanups failures")


def run_consumers(*command, **options):
    client = build_with_library(FIXTURES / "consumers.c")
    result = subprocess.run([client, *command], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    rows = map(str.split, result.stderr.splitlines())
    return {name: Tally(*map(int, counts)) for name, *counts in rows}


@pytest.mark.parametrize("library", ["libcovtrace.so", "libcovtrace.a"])
def test_it_exports_the_names_in_its_header_and_no_others(library):
    table = "--dynamic" if library.endswith(".so") else "--extern-only"
    listing = subprocess.check_output(["nm", table, "--defined-only", BUILD / "lib" / library])
    declared = re.findall(r"\b(covtrace_\w+)\(", (ROOT / "include" / "covtrace.h").read_text())
    assert set(re.findall(r"^\w+ \w (\S+)$", listing.decode(), re.MULTILINE)) == set(declared)


@pytest.mark.root
@pytest.mark.parametrize("static", [False, True])
def test_the_example_prints_first_hits(static):
    example = build_with_library(ROOT / "examples" / "first_hits.c", static)
    result = subprocess.run([example, build("spawned.c"), "5"], capture_output=True, text=True)
    assert result.returncode == 5
    assert {"first hit: construct", "first hit: main"} <= set(result.stderr.splitlines())


@pytest.mark.root
def test_each_consumer_hears_what_its_filter_lets_through():
    heard = run_consumers(build("server.c", "gcc -O0"), input="first\nsecond\nfirst\n")
    assert heard["all"].modules == 1 and heard["all"].methods > 5 and heard["all"].entries == 3
    assert heard["one_function"].methods == 1 and heard["one_function"].entries == 0
    assert 0 < heard["one_function"].points < heard["all"].points
    assert heard["no_module"] == heard["removed"] == Tally(0, 0, 0, 0, 0, 1, 0)
    assert heard["late"] == Tally(0, 0, 0, 0, 0, 1, 1)
    assert [tally.cleanups for tally in heard.values()] == [1] * 5


@pytest.mark.root
@pytest.mark.parametrize("command", ["./missing", "./broken"])
def test_cleanup_runs_once_on_failure_too(command):
    Path("broken").write_bytes(b"\x7fELF broken")
    heard = run_consumers(command)
    assert [tally.cleanups for tally in heard.values()] == [1] * 5
    assert heard["all"].failures == 1 and heard["removed"].failures == 0


# `make test-soak` asks for a thousand.
CYCLES = os.environ.get("TEST_CYCLES", "60")


def keeper_count(client):
    count = 0
    for folder in Path("/proc").glob("[0-9]*"):
        try:
            count += (folder / "exe").resolve() == client
        except OSError:
            continue
    return count


@pytest.mark.root
@pytest.mark.parametrize("options", [[], ["counts"]], ids=["plain", "counts"])
def test_many_attaches_leak_nothing_and_change_nothing(start, options):
    target = start(build("busy.c"))
    target_descriptors = os.listdir(f"/proc/{target.pid}/fd")
    client = build_with_library(FIXTURES / "cycles.c")
    output = subprocess.check_output([client, str(target.pid), CYCLES, *options], text=True)
    (descriptors, heap), (final_descriptors, final_heap) = (
        map(int, line.split()) for line in output.splitlines()
    )
    assert final_descriptors == descriptors
    assert final_heap - heap < 64 * 1024
    # Links and BPF objects belong to the keepers, and go with them.
    wait_until(lambda: keeper_count(client) == 0, "the keepers to exit")
    assert changed_bytes(target.pid) == 0 and not has_stubs(target.pid)
    assert os.listdir(f"/proc/{target.pid}/fd") == target_descriptors
    assert target.finish() == "right\n"
