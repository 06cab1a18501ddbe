"""Coverage of a patch, coverage by test, and first-hit stacks."""

from pathlib import Path

import pytest
from support.commands import covtrace
from support.consumers import agreed_totals, report, report_json, valid_xml
from support.made_up import Function, record, shop, source


def replacing(path, line, count=1):
    head = f"--- a/{path}\n+++ b/{path}\n@@ -{line},{count} +{line},{count} @@\n"
    return head + "-old\n" * count + "+new\n" * count


def inserting(path, after):
    return f"--- a/{path}\n+++ b/{path}\n@@ -{after},0 +{after + 1} @@\n+new\n"


def test_a_patch_narrows_every_format():
    shop()
    Path("change.diff").write_text(replacing("src/cart.c", 2, 3) + replacing("README", 1))
    assert agreed_totals("--patch", "change.diff") == (1, 2, 1, 1)
    assert "src/cart.c, missed 4\n" in report("--patch", "change.diff", "--fail-under", 50)
    report("--patch", "change.diff", "--fail-under", 51, status=3)


def test_a_patch_without_code_passes_and_says_so():
    shop()
    result = covtrace("report", "--patch", "-", "--fail-under", 100, input=replacing("README", 1))
    assert "no line of recorded code" in result.stderr


def test_a_patch_with_a_quoted_name_and_windows_endings():
    record("covtrace.db", {source("größe.c"): [Function("f", 1, "H.")]})
    patch = replacing("x", 2).replace("b/x", r'"b/gr\303\266\303\237e.c"')
    Path("change.diff").write_text("\ufeff" + patch, newline="\r\n")
    assert "größe.c, missed 2\n" in report("--patch", "change.diff")


def test_a_short_name_must_be_unambiguous():
    record("covtrace.db", {source(f"{folder}/util.c"): [Function("f", 1, "H")] for folder in "xy"})
    result = covtrace("report", "--patch", "-", input=replacing("util.c", 1), status=1)
    assert "x/util.c or " in result.stderr
    source("util.c")
    assert "no line of recorded code" in report("--patch", "-", input=replacing("util.c", 1))


def test_one_test():
    shop()
    assert agreed_totals("--test", "idles") == (2, 16, 1, 4)
    assert agreed_totals("--test", "*s") == (6, 16, 2, 4)
    assert "--format tests" in covtrace("report", "--test", "nope", status=1).stderr
    assert report("--format", "tests").split()[3:] == ["5", "2", "adds", "2", "1", "idles"]


def test_who_ran_a_line():
    shop()
    assert report("--who", "cart.c:20") == "adds\nidles\n"
    assert report("--who", "src/cart.c:23") == "idles\n"
    assert "no test ran" in covtrace("report", "--who", "cart.c:4").stderr
    assert "unobserved" in covtrace("report", "--who", "cart.c:22").stderr
    assert "no code" in covtrace("report", "--who", "cart.c:3", status=1).stderr
    assert "no file art.c" in covtrace("report", "--who", "art.c:1", status=1).stderr
    assert "FILE:LINE" in covtrace("report", "--who", "cart.c", status=2).stderr
    shop(tests=None)
    assert "no tests" in covtrace("report", "--who", "cart.c:20", status=1).stderr


@pytest.mark.parametrize(
    ("patch", "tests"),
    [
        (replacing("src/cart.c", 23), "idles"),
        (replacing("src/cart.c", 4), ""),
        (replacing("src/cart.c", 3), "adds"),
        (replacing("src/cart.c", 22), "adds idles"),
        (inserting("src/cart.c", 1), "adds"),
        (inserting("src/cart.c", 7), "adds idles"),
        (replacing("lib/tax.c", 8), ""),
        (replacing("src/macros.h", 1), "adds idles"),
    ],
    ids=["line", "missed", "no-code", "unobserved", "insertion", "top-level", "idle", "header"],
)
def test_the_tests_that_a_patch_affects(patch, tests):
    shop()
    assert report("--affected", "-", input=patch).split() == tests.split()


@pytest.mark.parametrize(
    ("lines", "tests"),
    [
        ([3], "outer"),
        ([6], "closure outer"),
        ([3, 22], "last outer"),
        ([3, 15, 22], "closure last other outer"),
    ],
)
def test_insertions_affect_all_the_functions_around_them(lines, tests):
    path = source("a.go")
    functions = [
        Function("f", 1, "H        H"),
        Function("f.func1", 5, "H H"),
        Function("g", 20, "H  H"),
        Function("h", 25, "H"),
    ]
    ran = {"outer": 1, "closure": 5, "last": 20, "other": 25}
    record("covtrace.db", {path: functions}, tests={name: {path: [ran[name]]} for name in ran})
    hunks = (f"@@ -{line},0 +{line + 1 + shift} @@\n+new\n" for shift, line in enumerate(lines))
    patch = "--- a/a.go\n+++ b/a.go\n" + "".join(hunks)
    assert report("--affected", "-", input=patch).split() == tests.split()


def test_tests_survive_a_merge_and_appear_in_the_formats():
    cart, _ = shop("a.db")
    shop("b.db", build="y", tests={"idles": {cart: [21]}, "a<b": {cart: [20]}})
    covtrace("merge", "-o", "covtrace.db", "a.db", "b.db")
    assert report("--who", "cart.c:21") == "adds\nidles\n"

    document = report_json("--include", "cart.c")
    line = next(line for line in document["files"][0]["lines"] if line["line"] == 20)
    names = [document["tests"][test] for test in document["test_sets"][line["test_set"]]]
    assert names == ["a<b", "adds", "idles"]
    assert f"TN:a_b\nSF:{cart}\nDA:20,1\nLF:1\n" in report("--format", "lcov")
    session = valid_xml("opencover")
    tracked = {test.get("uid"): test.get("name") for test in session.iter("TrackedMethod")}
    point = session.find(".//SequencePoint[@sl='20']")
    assert [tracked[test.get("uid")] for test in point.iter("TrackedMethodRef")] == names


def test_who_still_calls_this():
    cart, _ = shop()
    assert report("--callers", "add") == (
        f"add (src/cart.c:1) first ran with this stack:\n"
        f"  add  {cart}:1\n  serve  {cart}:21\n  start\n"
    )
    assert "did not run" in report("--callers", "empty")
    assert "unobserved" in report("--callers", "sp*")
    assert "--stacks" in report("--callers", "serve")
    stack = report_json("--include", "cart.c")["files"][0]["functions"][0]["stack"]
    assert stack["frames"][1:] == [
        {"function": "serve", "path": str(cart), "line": 21},
        {"function": "start", "path": None, "line": 0},
    ]


@pytest.mark.parametrize("ending", ["\r", "  \n", " \r\n"])
def test_a_patch_with_other_line_endings(ending):
    shop()
    Path("change.diff").write_bytes(replacing("src/cart.c", 4).replace("\n", ending).encode())
    assert "src/cart.c, missed 4\n" in report("--patch", "change.diff")
