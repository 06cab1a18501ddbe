"""Every format says the same, keeps odd names as text, and finds sources that have moved."""

import re
import shutil
import struct
from pathlib import Path

import pytest
from support import trixie
from support.commands import covtrace
from support.consumers import agreed_totals, genhtml_totals, report, report_json, valid_xml
from support.made_up import Function, record, shop, source

ODD_FILES = ["a b/c, d.c", "<x>&'\".c", "größe/日本.c", "dots../..c", "pipe|`tick`.c"]


def test_every_format_gives_the_same_totals():
    shop()
    assert agreed_totals() == (6, 16, 2, 4)


def test_the_table_shows_states_missed_lines_and_reasons():
    shop(from_start=False)
    text = report("--format", "functions")
    assert re.search(r"3/4 +75.0% +hit +add:1, missed 4\n", text)
    assert re.search(r"0/3 +0.0% +not hit +empty:10\n", text)
    assert re.search(r"unobserved +1 +spin:10\n", text)
    assert "Unobserved: 2 lines and 1 function, because the kernel refused the probe." in text
    assert "such as start-up, is not hit" in text


def test_formats_without_a_third_state_omit_the_unobserved():
    shop()
    assert "spin" not in report("--format", "lcov") + report("--format", "cobertura")
    assert valid_xml("sonar").find("file[@path='src/cart.c']/*[@lineNumber='22']") is None


def test_annotated_source():
    shop()
    text = report("--format", "source", "--include", "cart.c")
    assert "     2  hit | step(2);\n     3      | step(3);\n     4 MISS | step(4);\n" in text
    assert "    22    ? | step(22);\n" in text
    assert "tax.c" not in text


def test_drcov_lists_the_addresses_that_ran():
    shop(build="a, b")
    report("--format", "drcov", "-o", "out.drcov")
    head, blocks = Path("out.drcov").read_bytes().split(b"BB Table: 6 bbs\n")
    assert head.startswith(b"DRCOV VERSION: 2\n") and b"Module Table: version 2, count 1\n" in head
    assert head.splitlines()[-1].split(b", ")[::4] == [b"0", b"/bin/a,_b"]
    assert [*struct.iter_unpack("<IHH", blocks)] == [(4 * n, 4, 0) for n in (0, 1, 3, 7, 8, 10)]


def test_a_recording_of_functions_has_no_lines():
    shop(has_lines=False)
    assert report_json()["totals"]["lines"] == {"hit": 0, "not_hit": 0, "unobserved": 0}
    assert genhtml_totals(["genhtml"])[2:] == (2, 4)
    assert len(valid_xml("cobertura").findall(".//method")) == 4
    assert "--level line" in covtrace("report", "--format", "sonar", status=1).stderr
    report("--fail-under", 40)
    assert "2 of 5 functions" in covtrace("report", "--fail-under", 41, status=3).stderr


@pytest.mark.parametrize("name", ["lcov", "cobertura", "opencover", "sonar"])
def test_a_format_that_would_be_empty_says_why_the_code_is_unobserved(name):
    record("covtrace.db", {source("a.c"): [Function("f", 1, "??")]})
    result = covtrace("report", "--format", name, status=1)
    assert "unobserved: the kernel refused the probe" in result.stderr and not result.stdout
    assert "? | step(2);" in report("--format", "source")


@pytest.mark.root
def test_genhtml_2_accepts_functions_that_do_not_match_their_lines():
    functions = [
        Function("all_inlined", 1, "."),
        Function("all_inlined_part", 1, "   H"),
        Function("outer", 3, "H  H  H"),
        Function("idle_lambda", 4, ".."),
        Function("one_line_lambda", 6, "."),
        Function("twice", 12, "H"),
        Function("twice", 14, "."),
        Function("pair<int, int>", 20, " .."),
    ]
    record("covtrace.db", {source("a.cpp"): functions}, tests={"a b": {source("a.cpp"): [3]}})
    assert genhtml_totals(trixie.genhtml()) == agreed_totals() == (5, 10, 3, 8)


def test_odd_paths_and_crlf_in_a_moved_build():
    files = {source(f"old/{name}", "a;\r\nb;\r\n"): [Function("f", 1, "H.")] for name in ODD_FILES}
    record("covtrace.db", files)
    shutil.move("old", "new")
    assert {file["source"] for file in report_json()["files"]} == {"missing"}
    for options in (["--source-root", "new"], ["--path-map", f"{Path.cwd()}/old/=new"]):
        assert agreed_totals(*options) == (5, 10, 5, 5)
        names = [node.get("filename") for node in valid_xml("cobertura", *options).iter("class")]
        assert sorted(names) == sorted(ODD_FILES)
        assert {file["source"] for file in report_json(*options)["files"]} == {"same"}
        assert report("--format", "source", *options).count("hit | a;\n     2 MISS | b;\n") == 5
        for path in re.findall("^SF:(.*)$", report("--format", "lcov", *options), re.M):
            assert Path(path).is_file()


def test_names_are_relative_to_the_repository():
    Path(".git").mkdir()
    shop()
    assert [file.get("path") for file in valid_xml("sonar")] == [
        "shop/lib/tax.c",
        "shop/src/cart.c",
    ]


def test_a_changed_or_missing_source_is_shown_as_such():
    cart, tax = shop()
    cart.write_text("something else\n")
    tax.unlink()
    result = covtrace("report", "--format", "source")
    assert "src/cart.c (source changed)" in result.stdout and "something" not in result.stdout
    assert "lib/tax.c (source missing)" in result.stdout
    assert "changed since it was recorded: src/cart.c" in result.stderr


def test_other_line_endings_are_not_a_change():
    cart, _ = shop()
    before = report("--format", "source")
    text = cart.read_bytes()
    for ending in (b"\r\n", b"\r"):
        cart.write_bytes(b"\xef\xbb\xbf" + text.replace(b"\n", ending))
        assert report("--format", "source") == before


def test_exclusion_markers():
    text = "a\nb // LCOV_EXCL_LINE\nc // LCOV_EXCL_BR_LINE\n"
    text += "// LCOV_EXCL_START\ne\nf\n// LCOV_EXCL_STOP\nh\n"
    functions = [Function("kept", 1, "H.."), Function("gone", 5, ".."), Function("last", 8, "H")]
    record("covtrace.db", {source("a.c", text): functions})
    (file,) = report_json()["files"]
    assert [line["line"] for line in file["lines"]] == [1, 3, 8]
    assert [function["name"] for function in file["functions"]] == ["kept", "last"]
    assert agreed_totals() == (2, 3, 2, 2)


def test_fail_under_counts_the_unobserved_as_not_hit():
    shop()
    report("--fail-under", "33.3")
    result = covtrace("report", "--fail-under", 34, "--format", "lcov", "-o", "out", status=3)
    assert "6 of 18 lines" in result.stderr and Path("out").stat().st_size
    assert "percentage" in covtrace("report", "--fail-under", 101, status=2).stderr


def test_never_run_lists_only_what_was_watched_largest_first():
    files = {
        source("live.c"): [
            Function("small", 1, ".."),
            Function("ran", 5, "H."),
            Function("unsure", 8, "?...."),
            Function("twin<int>", 15, ".."),
            Function("twin<char>", 15, "HH"),
        ],
        source("dead.c"): [Function("large", 1, "....")],
    }
    record("covtrace.db", files, from_start=False)
    first, second, *rest = report("--never-run").splitlines()
    assert "start-up code" in first and second == "Watched 1 process for 90.0 s."
    rows = [line.split() for line in rest if re.match(r" +\d", line)]
    assert rows == [
        ["4", "16", "dead.c"],
        ["4", "16", "large", "dead.c:1"],
        ["2", "8", "small", "live.c:1"],
    ]
    record("covtrace.db", files, from_start=True)
    assert "start-up" not in report("--never-run")


def test_merge_and_diff_of_different_builds():
    same, edited = source("same.c"), source("edited.c")
    record("a.db", {same: [Function("f", 1, "HH.H")], edited: [Function("g", 1, "H.")]}, build="a")
    source("edited.c", "new;\n" * 9)
    record("b.db", {same: [Function("f", 1, "H.H?")], edited: [Function("g", 2, "..")]}, build="b")
    assert "kept apart" in covtrace("merge", "-o", "covtrace.db", "a.db", "b.db").stderr
    assert report_json() == report_json("b.db", "a.db")
    files = {file["name"]: file for file in report_json()["files"]}
    assert {name: file["totals"]["lines"]["hit"] for name, file in files.items()} == {
        "edited.c": 0,
        "edited.c@2": 1,
        "same.c": 4,
    }
    assert "0 functions never ran" in report("--never-run")
    assert covtrace("diff", "a.db", "b.db").stdout == (
        "Ran in a.db, not in b.db: 1 line, 1 function\n"
        "  edited.c (not the same source in both)\n    g\n  same.c: 2\n"
        "Ran in a.db, unobserved or absent in b.db: 2 lines, 0 functions\n"
        "  edited.c (not the same source in both): 1\n  same.c: 4\n\n"
        "Ran in b.db, not in a.db: 1 line, 0 functions\n  same.c: 3\n"
    )
