"""What linkers and optimisers do to code: dropping, folding, splitting, cloning and stripping."""

import pytest
from support.commands import covtrace
from support.coverage import check_lines
from support.planning import LINKED, PROGRAMS, build_linked, record, stripped
from support.programs import TOOLCHAINS, build

pytestmark = pytest.mark.root
each_toolchain = pytest.mark.parametrize("toolchain", TOOLCHAINS)
COLLECT = "-ffunction-sections -Wl,--gc-sections"


def lines_marked(name, word):
    rows = (PROGRAMS / name).read_text().splitlines()
    return {number for number, text in enumerate(rows, 1) if f"/* {word} */" in text}


def check_linked(program, scenario):
    coverage = record(program, scenario)
    for name in LINKED:
        check_lines(f"programs/{name}", scenario, coverage)
    return coverage


@each_toolchain
@pytest.mark.parametrize("scenario", ["rare", "usual"])
def test_parts_and_clones_count_for_their_function(toolchain, scenario):
    states = check_linked(build_linked(toolchain), scenario).functions
    assert states.pop("dropped", False) is states.pop("never_called") is False
    assert states.pop("complain") == (scenario == "rare")
    ran = ["main", "is", "has_cold_part", "cloned", "in_header", "inlined", "other_unit"]
    assert states == dict.fromkeys(ran, True)


@pytest.mark.parametrize("linker", ["bfd", "gold", "lld"])
@pytest.mark.parametrize(
    "toolchain", ["gcc -O0", "gcc -O2 -gdwarf-4", "clang -O0 -gdwarf-4", "clang -O2"]
)
def test_dropped_code_leaves_no_lines(toolchain, linker):
    coverage = check_linked(build_linked(f"{toolchain} {COLLECT} -fuse-ld={linker}"), "rare")
    assert "dropped" not in coverage.functions
    assert not coverage.lines("linked.c").keys() & lines_marked("linked.c", "dropped")


def test_unused_code_that_was_linked_is_not_hit():
    coverage = record(build_linked("gcc -O2"), "rare")
    assert coverage.functions["dropped"] is False
    assert {coverage.lines("linked.c")[line] for line in lines_marked("linked.c", "dropped")} == {
        False
    }


@pytest.mark.parametrize("linker", ["gold", "lld"])
@pytest.mark.parametrize("compiler", ["gcc -O0", "gcc -O2 -fno-ipa-icf", "clang -O0", "clang -O2"])
def test_folded_functions_count_once(compiler, linker):
    flags = f"-ffunction-sections -fuse-ld={linker} -Wl,--icf=all"
    coverage = record(build("programs/folded.c", f"{compiler} {flags}"))
    check_lines("programs/folded.c", coverage=coverage)
    twins = {name: hit for name, hit in coverage.functions.items() if "twin" in name}
    lines = [*map(coverage.lines("folded.c").get, sorted(lines_marked("folded.c", "twin")))]
    assert (twins, lines) in [
        ({"first_twin": True}, [True, None]),
        ({"second_twin": True}, [None, True]),
    ]


@pytest.mark.parametrize("compiler", ["gcc -O0", "gcc -O2", "clang -O2"])
def test_every_way_of_linking_gives_the_same_lines(compiler):
    expected = check_linked(build_linked(compiler), "rare").files
    for flags in ["-fuse-ld=lld", "-static", "-static-pie", "-no-pie", "-Wl,-z,noseparate-code"]:
        assert record(build_linked(f"{compiler} {flags}"), "rare").files == expected, flags


@each_toolchain
def test_function_level_agrees_with_line_level(toolchain):
    program = build_linked(toolchain)
    expected = record(program, "usual").functions
    assert record(program, "usual", options=["--level", "function"]).functions == expected


@each_toolchain
def test_symbols_alone_give_functions(toolchain):
    coverage = record(stripped(build_linked(toolchain), "--strip-debug"), "usual")
    assert coverage.functions["main"] and coverage.functions["has_cold_part"]
    assert coverage.functions["never_called"] is False
    assert not [name for name in coverage.functions if "." in name]
    assert "functions only" in coverage.summary and "-g" in coverage.summary


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_a_stripped_program_gives_exported_and_unnamed_functions(compiler):
    coverage = record(stripped(build_linked(f"{compiler} -O2 -rdynamic")), "usual")
    assert coverage.functions["other_unit"] and coverage.functions["dropped"] is False
    unnamed = {hit for name, hit in coverage.functions.items() if name.startswith("sub_")}
    assert unnamed == {True, False}
    assert "--debug-dir" in coverage.summary


def test_filters_select_files_and_functions():
    program = build_linked("gcc -O2")
    by_file = record(program, "rare", options=["--include", "linked_other.c"])
    assert [path.rpartition("/")[2] for path in by_file.files] == ["linked_other.c"]
    check_lines("programs/linked_other.c", "rare", by_file)
    assert not record(program, "rare", options=["--exclude", "*.h"]).lines("linked.h")
    by_name = record(program, "rare", options=["--function", "in*"])
    assert by_name.functions == {"in_header": True, "inlined": True}
    assert not by_name.lines("linked.c")
    refusal = covtrace("--function", "absent", "--", program, "rare", status=None)
    assert refusal.returncode and "match nothing" in refusal.stderr
