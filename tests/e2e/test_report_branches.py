"""Branches and counts in every format, and in merge and diff."""

import random
import re

import pytest
from support import trixie
from support.commands import covtrace
from support.consumers import agreed_totals, genhtml_totals, report, report_json, valid_xml
from support.made_up import AT_LEAST, Function, busy_shop, record, shop, source


def lines(*arguments):
    return {line["line"]: line for line in report_json(*arguments)["files"][0]["lines"]}


def test_every_format_gives_the_same_totals():
    busy_shop()
    assert agreed_totals() == (6, 7, 2, 2, 5, 9)


@pytest.mark.root
def test_genhtml_2_takes_any_mix_of_states():
    dice = random.Random(1)

    def word(length):
        return "".join(dice.choices("H..?", k=length))

    functions = [
        Function(f"f{n}", n, word(3), branches={n: word(2), n + 2: f"{word(2)} {word(3)}"})
        for n in range(1, 900, 3)
    ]
    record("covtrace.db", {source("a.c", "step();\n" * 900): functions})
    totals = agreed_totals()
    assert genhtml_totals(trixie.genhtml()) == totals and 0 < totals[4] < totals[5]


def test_json_tells_exact_counts_from_lower_bounds():
    busy_shop()
    found = lines()
    assert (found[2]["count"], found[3]["count"], found[10]["at_least"]) == (34_567_890, 0, True)
    assert "at_least" not in found[2] and "count" not in found[12]
    assert found[11]["branches"] == [
        [
            {"state": "hit", "count": 5, "to": 12},
            {"state": "unobserved", "reason": "kernel_refused", "to": 13},
            {"state": "not_hit", "count": 0},
            {"state": "hit", "count": 4, "at_least": True},
        ]
    ]
    functions = report_json()["files"][0]["functions"]
    assert [(f["count"], f.get("at_least")) for f in functions] == [(1200, None), (7, True)]


def test_lcov_numbers_what_was_watched_without_gaps():
    busy_shop()
    text = report("--format", "lcov")
    assert "FNDA:1200,add\n" in text and "\nDA:2,34567890\n" in text
    assert re.findall(r"BRDA:(3|1\d),(.*)", text) == [
        ("3", "0,0,-"),
        ("3", "0,1,-"),
        ("11", "0,0,5"),
        ("11", "0,1,0"),
        ("11", "0,2,4"),
    ]


def test_the_terminal_says_at_least():
    busy_shop()
    table = report("--format", "functions")
    assert re.search(r"3/6 +50.0% +add:1, 1200 calls, missed 3\n", table)
    assert "serve:10, at least 7 calls\n" in table
    assert "The busiest line, cart.c:2, ran 34567890 times." in table
    assert "Unobserved: 1 line, 0 functions and 3 branches, because the kernel" in table
    assert "ran 34567890 times" in report("--format", "markdown")
    assert (
        "    10  hit      >=7        | step(10);\n"
        "    11  hit        9 [2/3?] | step(11);\n"
        "                            : branch 5 times to line 12, ? to line 13, MISS, "
        "at least 4 times\n"
    ) in report("--format", "source")


def test_a_hit_without_counts_is_never_a_count():
    shop()
    assert '"count"' not in str(report_json()["files"]).replace("'", '"')
    assert not re.search("call|times", report("--format", "functions"))


def test_xml_counts_fit_32_bits():
    most = AT_LEAST - 1
    function = Function("f", 1, "H", (), {1: "HH"}, most, (most,), (most, 5))
    record("covtrace.db", {source("a.c"): [function]})
    assert agreed_totals() == (1, 1, 1, 1, 2, 2) and lines()[1]["count"] == most
    assert valid_xml("cobertura").find(".//line").get("hits") == str(2**31 - 1)
    points = valid_xml("opencover").iter("BranchPoint")
    assert [int(point.get("vc")) for point in points] == [2**31 - 1, 5]


def test_markers_leave_out_branches_and_keep_their_lines():
    text = "a // LCOV_EXCL_BR_LINE\n// LCOV_EXCL_BR_START\nc\nd // LCOV_EXCL_BR_STOP\n"
    function = Function("f", 1, "H HH", branches={1: "H.", 3: "H.", 4: "HH"})
    record("covtrace.db", {source("a.c", text): [function]})
    assert agreed_totals() == (3, 3, 1, 1, 2, 2)


def test_a_test_has_neither_branches_nor_counts():
    busy_shop(tests={"adds": {source("shop/cart.c"): [1, 2]}})
    assert lines("--test", "adds")[2] == {"line": 2, "state": "hit", "test_set": 0}


def test_merge_and_diff():
    path = source("a.c")
    record("a.db", {path: [Function("f", 1, "HHH", (), {1: "HH"}, 9, (9, 4, 1), (4, 5))]})
    record("b.db", {path: [Function("f", 1, "HH.", (), {1: "H."}, 2, (2, 6, 0), (2, 0))]})
    covtrace("merge", "-o", "covtrace.db", "a.db", "b.db")
    assert [line["count"] for line in lines().values()] == [11, 10, 1]
    assert covtrace("diff", "a.db", "b.db").stdout == (
        "Ran in a.db, not in b.db: 1 line, 0 functions, 1 branch\n"
        "  a.c: 3; branches on 1\n"
        "Ran more often in a.db than in b.db: 1 line, 1 function, led by\n"
        "  a.c:1 f: 9 calls against 2\n"
        "  a.c:1: 9 times against 2\n\n"
        "Ran in b.db, not in a.db: 0 lines, 0 functions\n"
        "Ran more often in b.db than in a.db: 1 line, 0 functions, led by\n"
        "  a.c:2: 6 times against 4\n"
    )
