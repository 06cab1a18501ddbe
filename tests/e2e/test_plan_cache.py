"""The plan of a large program is kept, and serves that program alone."""

import os
import shutil
from pathlib import Path

import pytest
from support.commands import covtrace
from support.oracles import run_quietly
from support.planning import build_linked, record

pytestmark = pytest.mark.root
CACHE = Path("plans")


@pytest.fixture(autouse=True)
def with_cache(in_scratch_folder, monkeypatch):
    monkeypatch.setenv("COVTRACE_PLAN_CACHE", str(CACHE.resolve()))


def build_large(toolchain, output="linked"):
    program = build_linked(toolchain, output)
    Path("ballast").write_bytes(bytes(8 << 20))
    run_quietly("objcopy", "--add-section", ".ballast=ballast", program)
    return program


def results(program, *options):
    record(program, "rare", options=options)
    return covtrace("report", "--format", "lcov").stdout


def kept():
    """Each plan's name and inode, which a plan that is stored again does not keep."""
    return {path.name: (path.stat().st_ino, path.stat().st_size) for path in CACHE.iterdir()}


def test_a_kept_plan_gives_the_same_results_and_each_choice_has_its_own():
    program = build_large("gcc -O2")
    choices = [(), ("--level", "function"), ("--branches", "--counts"), ("--include", "linked.c")]
    fresh = [results(program, *options) for options in choices]
    assert len(set(fresh)) == len(kept()) == len(choices)
    for path in CACHE.iterdir():
        os.utime(path, (0, 0))
    before = kept()
    assert [results(program, *options) for options in choices] == fresh
    assert kept() == before and all(path.stat().st_mtime for path in CACHE.iterdir())


def test_other_code_under_the_same_build_id_gets_its_own_plan():
    claim = "-Wl,--build-id=0x1234567890"
    other = build_large(f"gcc -O0 {claim}", "other")
    expected = results(other)
    program = build_large(f"gcc -O2 {claim}")
    assert results(program) != expected
    shutil.copyfile(other, program)
    assert results(program) == expected


def test_debug_information_that_comes_later_is_used():
    program = build_large("gcc -O2")
    expected = results(program)
    run_quietly("objcopy", "--only-keep-debug", program, "aside")
    run_quietly("objcopy", "--strip-debug", program)
    assert not record(program, "rare").files
    os.rename("aside", "linked.debug")
    assert results(program) == expected


def test_a_damaged_plan_is_made_again():
    program = build_large("gcc -O2")
    expected = results(program)
    [path] = CACHE.iterdir()
    whole = path.read_bytes()
    middle = len(whole) // 2
    flipped = whole[:middle] + bytes([whole[middle] ^ 1]) + whole[middle + 1 :]
    for damaged in (b"", whole[:middle], flipped, bytes(len(whole)), b"\xff" * len(whole)):
        path.write_bytes(damaged)
        assert results(program) == expected
        assert path.read_bytes() != damaged


def test_nothing_is_kept_of_small_or_split_programs_or_where_others_can_write():
    results(build_linked("gcc -O2"))
    assert not CACHE.exists()
    results(build_large("gcc -O2 -gsplit-dwarf"))
    assert not kept()
    program = build_large("gcc -O2")
    CACHE.chmod(0o777)
    results(program)
    CACHE.chmod(0o700)
    os.chown(CACHE, 65534, 65534)
    results(program)
    assert not kept()


def test_the_plans_that_were_used_longest_ago_make_room():
    CACHE.mkdir(0o700)
    for age, letter in enumerate("abc"):
        path = CACHE / (letter * 64)
        path.touch()
        os.truncate(path, 400 << 20)
        os.utime(path, (0, 1000 - age))
    results(build_large("gcc -O2"))
    assert len(kept()) == 3 and "c" * 64 not in kept()
