"""Input that is past a limit is refused by name, in little memory and time."""

import os
import struct
import subprocess
from pathlib import Path

import pytest
from support import excessive
from support.commands import TIMEOUT, covtrace
from support.coverage import read_coverage
from support.made_up import shop
from support.managed import build_mono, copy_here, needs_mono
from support.oracles import run_quietly
from support.programs import COVTRACE, build

EXPANSION = "names and tables expand to more than 32 times its size"
INFLATION = "sections inflate to more than 32 times its size"
MDB_SOURCES = 56  # where the header has their number, and the offset of their table


def capped(*arguments, status=1):
    """Runs covtrace in 512 MiB and 20 s of CPU time, and returns its messages."""
    command = ["prlimit", f"--data={512 << 20}", "--cpu=20", COVTRACE, *arguments]
    result = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT)
    assert result.returncode == status, result.stderr
    return result.stderr


@pytest.mark.root
@pytest.mark.parametrize(
    ("make", "limit"),
    [
        (excessive.large_file, "larger than 16 GiB"),
        (excessive.many_sections, "more than 65,535 sections"),
        (excessive.many_segments, "more than 1,024 segments"),
        (excessive.inflating_section, INFLATION),
        (excessive.inflating_old_section, INFLATION),
        (excessive.far_code, "more than 2 GiB from its base"),
        (excessive.large_function, "a function of more than 64 MiB"),
        (excessive.shared_symbol_name, EXPANSION),
        (excessive.shared_go_name, EXPANSION),
        (excessive.doubling_titles, EXPANSION),
        (excessive.shared_dwarf_name, EXPANSION),
        (excessive.shared_ranges, EXPANSION),
        (excessive.shared_folder, EXPANSION),
        (excessive.shared_landing_pads, EXPANSION),
        (excessive.shared_jump_table, EXPANSION),
        (excessive.nested_blocks, "nests more than 1,024 deep"),
        (excessive.long_path, "longer than 4,095 bytes"),
    ],
)
def test_a_program_past_a_limit_is_refused_and_can_be_profiled(make, limit):
    make()
    message = capped("--", "./program")
    assert "program is over a limit" in message and limit in message
    assert not Path("covtrace.db").exists()
    if make is not excessive.many_segments:
        capped("profile", "--", "./program", status=0)
    excessive.PROGRAM.unlink()


@pytest.mark.root
def test_deep_nesting_within_the_limit_is_recorded():
    excessive.nested_blocks(1000)
    capped("--", "./program", status=0)
    assert read_coverage().lines("main.c") == {1: True}


@pytest.mark.root
def test_cases_past_the_limit_of_a_jump_table_keep_their_own_lines():
    excessive.long_jump_table()
    capped("--", "./program", status=0)
    assert read_coverage().lines("main.c") == {1: True, 2: False, 3: True}


@pytest.mark.root
def test_a_debug_file_past_a_limit_is_named():
    excessive.with_dwarf()
    subprocess.run(["objcopy", "--only-keep-debug", "program", "program.debug"], check=True)
    subprocess.run(["objcopy", "--strip-debug", "program"], check=True)
    os.truncate("program.debug", 17 << 30)
    message = capped("--", "./program", status=0)
    assert "its debug file is over a limit: it is larger than 16 GiB" in message


@pytest.mark.root
@needs_mono
@pytest.mark.parametrize("limit", ["256 MiB", "131,072 files"])
def test_managed_symbols_past_a_limit_are_named(limit):
    program = copy_here(build_mono("Counted"))
    symbols = Path(f"{program}.mdb")
    if limit == "256 MiB":
        os.truncate(symbols, 1 << 30)
    else:
        content = bytearray(symbols.read_bytes())
        [table] = struct.unpack_from("<I", content, MDB_SOURCES + 4)
        [name] = struct.unpack_from("<I", content, table + 4)
        entries = [struct.pack("<II", number, name) for number in range(1, 200000)]
        struct.pack_into("<II", content, MDB_SOURCES, len(entries), len(content))
        symbols.write_bytes(content + b"".join(entries))
    assert f"over the limit of {limit}" in capped("--", "mono", program, status=0)


@pytest.mark.parametrize(
    ("arguments", "limit"), [(["large"], "1024 MiB"), (["--patch", "large"], "256 MiB")]
)
def test_a_file_past_a_limit_is_not_read(arguments, limit):
    shop()
    Path("large").write_bytes(Path("covtrace.db").read_bytes())
    os.truncate("large", 2 << 30)
    assert limit in capped("report", *arguments)


@pytest.mark.root
def test_a_program_with_more_probes_than_there_is_room_for_is_refused_with_the_remedy():
    program = build("spawned.c")
    refusal = covtrace("--probe-limit", 3, "--", program, status=1)
    assert "has room for 3 more" in refusal.stderr and "raise --probe-limit" in refusal.stderr
    assert not refusal.stdout
    assert covtrace("--probe-limit", 1000, "--", program).stdout == "spawned\n"


@pytest.mark.root
def test_a_named_library_has_room_although_it_is_large_and_comes_later():
    body = ".rept 600000\njz 1f\n1:\n.endr\nret\n"
    Path("large.s").write_text(f".globl f\n.type f, @function\nf:\n{body}.size f, . - f\n")
    run_quietly("gcc", "-shared", "-Wl,-z,noexecstack", "-o", "large.so", "large.s")
    program = build("spawned.c")
    options = ["--counts", "--level", "function", "--module", "large.so"]
    covtrace(*options, "--", "env", "LD_PRELOAD=./large.so", program)
    assert " 0/1 " in covtrace("report", "--format", "functions").stdout
