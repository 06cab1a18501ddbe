"""Reports on recordings of real programs."""

import shutil
import subprocess
from pathlib import Path

import pytest
from support import debian, managed, trixie
from support.commands import covtrace
from support.consumers import agreed_totals, genhtml_totals, report, report_json
from support.made_up import source
from support.programs import FIXTURES, build

pytestmark = pytest.mark.root

PROGRAMS = {
    "lua": lambda: [debian.lua(), "-e", "print(('x'):rep(3):upper())"],
    "sqlite": lambda: [debian.speedtest1(), "--size", 1],
    "gcc-O0": lambda: [build("reports/closures.cpp", "gcc -O0")],
    "gcc-O2": lambda: [build("reports/closures.cpp", "gcc -O2")],
    "clang-O2": lambda: [build("reports/closures.cpp", "clang -O2")],
    "dotnet": lambda: [managed.DOTNET, managed.build_dotnet("Features")],
}


def states(kind, *recordings):
    return {
        (file["name"], item["line"], item.get("name")): item["state"]
        for file in report_json(*recordings)["files"]
        for item in file[kind]
    }


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[managed.needs_dotnet] * (name == "dotnet")) for name in PROGRAMS],
)
def test_both_genhtmls_and_every_format_agree(name):
    covtrace("--branches", "--counts", "--", *PROGRAMS[name]())
    totals = agreed_totals()
    assert all(0 < totals[index] < totals[index + 1] for index in (0, 2, 4))
    assert genhtml_totals(trixie.genhtml()) == totals


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_odd_paths_crlf_and_a_build_that_moved(compiler):
    text = "int main(int count, char **words)\r\n{\r\n"
    text += "if (count > 1)\r\nreturn **words;\r\nreturn 0;\r\n}\r\n"
    source("old/a b, <c>/größe.c", "\ufeff" + text)
    Path("old/out").mkdir()
    subprocess.run([compiler, "-g", "../a b, <c>/größe.c"], cwd="old/out", check=True)
    covtrace("--", "old/out/a.out")
    shutil.rmtree("old/out")
    shutil.move("old", "new")

    (file,) = report_json("--source-root", "new")["files"]
    assert (file["name"], file["source"]) == ("a b, <c>/größe.c", "same")
    assert "4 MISS | return **words;\n" in report("--source-root", "new", "--format", "source")
    totals = agreed_totals("--source-root", "new")
    assert genhtml_totals(trixie.genhtml(), "--source-root", "new") == totals


@pytest.mark.parametrize(
    "options",
    [[], ["--include", "*/lstrlib.c"], ["--function", "luaH_*"], ["--level", "function"]],
    ids=["same", "include", "function", "level"],
)
def test_a_merge_never_says_not_hit_of_what_a_narrower_run_ran(options):
    busy = [
        debian.steady_lua(),
        "-e",
        "math.randomseed(1) print(('ab'):gsub('.', '%0%0'), #{1, 2, x = 3})",
    ]
    covtrace("-o", "idle.db", "--", debian.steady_lua(), "-v")
    covtrace("-o", "narrow.db", *options, "--", *busy)
    covtrace("merge", "-o", "merged.db", "idle.db", "narrow.db")
    covtrace("-o", "whole.db", "--", *busy)
    for kind in ("lines", "functions"):
        merged, truth = states(kind, "merged.db"), states(kind, "idle.db", "whole.db")
        assert merged.keys() == truth.keys()
        assert "not_hit" in merged.values()
        assert all(merged[key] in (truth[key], "unobserved") for key in merged)
        assert options or merged == truth


def test_builds_of_one_source_merge_by_line():
    covtrace("-o", "a.db", "--", build("reports/closures.cpp", "gcc -O0"), "long")
    covtrace("-o", "b.db", "--", build("reports/closures.cpp", "clang -O2"))
    assert covtrace("merge", "-o", "covtrace.db", "a.db", "b.db").stderr == ""
    assert ' hit |         std::puts("never");' in report("--format", "source")
    assert "closures.cpp: 26-27" in covtrace("diff", "a.db", "b.db").stdout


def test_who_still_calls_this():
    covtrace("--stacks", "--", debian.lua(), "-e", "print(('x'):rep(3))")
    frames = [row.split()[0] for row in report("--callers", "str_rep").splitlines()[1:]]
    assert frames[0] == "str_rep" and frames.index("luaV_execute") < frames.index("main")


def test_the_copies_of_a_branch_join_and_runs_add_up():
    def marked_line(*recordings):
        (file,) = report_json("--include", "instances.cpp", *recordings)["files"]
        line = next(line for line in file["lines"] if line["line"] == number)
        (branch,) = line["branches"]
        edges = sorted((edge["state"], edge.get("count")) for edge in branch)
        return line["count"], line.get("at_least", False), edges

    text = (FIXTURES / "reports/instances.cpp").read_text()
    number = text[: text.index("/* the branch */")].count("\n") + 1
    program = build("reports/instances.cpp", "gcc -O0")
    covtrace("-o", "one.db", "--branches", "--counts", "--", program)
    covtrace("-o", "two.db", "--branches", "--counts", "--", program, "both")
    covtrace("-o", "plain.db", "--", program, "both")
    assert marked_line("one.db") == (3, False, [("hit", 3), ("not_hit", 0)])
    assert marked_line("two.db") == (5, False, [("hit", 2), ("hit", 3)])
    assert marked_line("one.db", "two.db") == (8, False, [("hit", 2), ("hit", 6)])
    assert marked_line("one.db", "plain.db") == (3, True, [("hit", 3), ("unobserved", None)])
    assert f"branches on {number}" in covtrace("diff", "two.db", "one.db").stdout


def test_a_file_is_not_dead_because_its_chosen_functions_are():
    covtrace("--function", "second", "--", build("server.c"), input="first\n")
    covtrace("merge", "-o", "merged.db", "covtrace.db")
    for recording in ("covtrace.db", "merged.db"):
        listing = report(recording, "--never-run")
        assert "1 function never ran" in listing and "  second  " in listing
        assert "No file is listed" in listing and "file never ran" not in listing
