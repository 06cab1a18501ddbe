"""What the reports refuse, and what they do with rare input."""

import os
import pty
import re
import subprocess
from pathlib import Path

import pytest
from support.commands import covtrace
from support.consumers import report, report_json
from support.made_up import Function, alter, record, shop, source
from support.programs import COVTRACE

PATCH = "--- a/README\n+++ b/README\n@@ -1 +1 @@\n-old\n+new\n"


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ("report --format xml", 2, "'xml' is not one of table, functions, "),
        ("report --format json --never-run", 2, "give only one of"),
        ("report --who a.c:1 --patch -", 2, "--patch does not go with"),
        ("report --path-map /build", 2, "is not OLD=NEW"),
        ("report --patch absent.diff", 1, "cannot read absent.diff: No such file"),
        ("report --callers absent", 1, "no function matches 'absent'"),
        ("report functions.db --patch -", 1, "--patch needs lines"),
        ("report functions.db --affected -", 1, "has no tests"),
        ("report stripped.db --format lcov", 1, "record a build with debug information"),
        ("merge covtrace.db", 2, "the result with -o"),
        ("diff covtrace.db", 2, "name two recordings"),
        ("diff covtrace.db absent.db", 1, "cannot read absent.db"),
        ("diff covtrace.db functions.db --exclude *", 1, "all of it is excluded"),
        ("diff covtrace.db functions.db -o functions.db", 2, "would replace the recording"),
    ],
)
def test_a_refusal_names_its_cause(arguments, status, cause):
    shop()
    shop("functions.db", has_lines=False, tests=None)
    record("stripped.db", {"": [Function("f", 0, "H")]}, has_lines=False)
    result = covtrace(*arguments.split(), input=PATCH, status=status)
    assert cause in result.stderr and not result.stdout


@pytest.mark.parametrize(
    ("statements", "table"),
    [
        ("UPDATE results SET hits = reasons", "results"),
        ("DROP TABLE processes", "processes"),
        ("UPDATE spans SET name = 'twice'", "spans"),
    ],
)
def test_damage_is_placed_in_its_table(statements, table):
    shop()
    alter("covtrace.db", statements)
    assert f"damaged in its {table} table" in covtrace("report", status=1).stderr


def test_a_patch_comes_from_a_pipe_that_the_shell_made():
    shop()
    Path("change.diff").write_text(PATCH.replace("README", "src/cart.c"))
    script = f"'{COVTRACE}' report --affected <(cat change.diff)"
    assert subprocess.check_output(["bash", "-c", script], text=True) == "adds\n"


def test_a_patch_beside_the_code_is_said_to_be():
    shop()
    assert "touches no line" in report("--format", "markdown", "--patch", "-", input=PATCH)
    assert "README is not in the" in covtrace("report", "--affected", "-", input=PATCH).stderr
    deletion = "--- a/src/cart.c\n+++ /dev/null\n@@ -1 +0,0 @@\n-old\n"
    assert "changes no line" in report("--patch", "-", input=deletion)


def test_who_ran_a_line_is_asked_of_the_version_on_disk():
    for text in ("one\n", "two\n"):
        path = source("a.c", text)
        name = text.strip()
        record(f"{name}.db", {path: [Function("f", 1, "H")]}, build=name, tests={name: {path: [1]}})
    for text in ("one\n", "two\n"):
        source("a.c", text)
        assert report("one.db", "two.db", "--who", "a.c:1") == text


def test_a_moved_source_that_has_changed_is_not_shown_as_the_recorded_one():
    record("covtrace.db", {source("old/a.c"): [Function("f", 1, "H.")]})
    os.rename("old", "new")
    source("new/a.c", "other();\n")
    [file] = report_json("--source-root", "new")["files"]
    assert (file["name"], file["source"]) == ("a.c", "changed")


def test_the_differences_in_counts_come_largest_first():
    path = source("a.c")
    for name, counts in [("busy.db", (3, 90, 20)), ("idle.db", (1, 1, 1))]:
        record(name, {path: [Function("f", 1, "HHH", calls=1, counts=counts)]})
    text = covtrace("diff", "busy.db", "idle.db").stdout
    assert re.findall(r"a\.c:(\d)", text) == ["2", "3", "1"]


def test_markdown_keeps_to_a_hundred_files():
    record("covtrace.db", {f"/none/{number}.c": [Function("f", 1, ".")] for number in range(102)})
    text = report("--format", "markdown")
    assert text.count("\n| `") == 100 and "Not shown: 2 more files." in text


def test_a_terminal_gets_colour_and_no_binary(monkeypatch):
    monkeypatch.delenv("NO_COLOR", raising=False)
    record("covtrace.db", {source("a.c", "a\tb\n"): [Function("f", 1, ".")]})
    screen, terminal = pty.openpty()
    with open(screen, "rb", buffering=0) as shown, open(terminal, "wb") as output:
        command = [COVTRACE, "report", "--format"]
        refused = subprocess.run([*command, "drcov"], stdout=output, stderr=subprocess.PIPE)
        assert refused.returncode == 2 and b"drcov is binary" in refused.stderr
        subprocess.run([*command, "source"], stdout=output, check=True)
        assert shown.readline().startswith(b"a.c: ")
        assert shown.readline() == b"\x1b[1;31m     1 MISS |\x1b[0m a       b\r\n"
