"""Reads reports as their consumers do.

Totals are (lines hit, lines, functions hit, functions), then the same for branches if any.
"""

import json
import re
import subprocess
from pathlib import Path
from xml.etree import ElementTree

from support.commands import covtrace
from support.programs import ROOT


def report(*arguments, **options):
    return covtrace("report", *arguments, **options).stdout


def report_json(*arguments, **options):
    return json.loads(report("--format", "json", *arguments, **options))


def count(states):
    states = list(states)
    return sum(states), len(states)


def if_any(branches):
    return branches if branches[1] else ()


def add_up(fractions):
    fractions = [(int(hit), int(total)) for hit, total in fractions]
    return sum(hit for hit, _ in fractions), sum(total for _, total in fractions)


def valid_xml(name, *arguments):
    text = report("--format", name, *arguments)
    command = ["xmllint", "--noout", "--schema", ROOT / f"tests/schemas/{name}.xsd", "-"]
    result = subprocess.run(command, input=text, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[:2000]
    return ElementTree.fromstring(text)


def json_totals(*arguments):
    document = report_json(*arguments)
    lines = [line for file in document["files"] for line in file["lines"]]
    items = {
        "lines": lines,
        "functions": [item for file in document["files"] for item in file["functions"]],
        "branches": [
            edge for line in lines for edges in line.get("branches", ()) for edge in edges
        ],
    }
    totals = ()
    for kind in items:
        states = [item["state"] for item in items[kind]]
        assert document["totals"][kind] == {
            state: states.count(state) for state in ("hit", "not_hit", "unobserved")
        }
        totals += count(state == "hit" for state in states if state != "unobserved")
    return totals[:4] + if_any(totals[4:])


def text_totals(name, *arguments):
    row = re.findall(r"^.*\bTotal\b.*$", report("--format", name, *arguments), re.M)[-1]
    return tuple(int(number) for pair in re.findall(r"(\d+)/(\d+)", row) for number in pair)


def cobertura_totals(*arguments):
    root = valid_xml("cobertura", *arguments)
    lines = count(line.get("hits") != "0" for line in root.iterfind(".//class/lines/line"))
    assert lines == (int(root.get("lines-covered")), int(root.get("lines-valid")))
    methods = count(m.find("lines/line[@hits!='0']") is not None for m in root.iter("method"))
    branches = add_up(
        re.search(r"(\d+)/(\d+)", line.get("condition-coverage")).groups()
        for line in root.iterfind(".//class/lines/line[@branch='true']")
    )
    assert branches == (int(root.get("branches-covered")), int(root.get("branches-valid")))
    return lines + methods + if_any(branches)


def opencover_totals(*arguments):
    root = valid_xml("opencover", *arguments)
    totals = ()
    for name in ("SequencePoint", "MethodPoint", "BranchPoint"):
        visits = count(point.get("vc") != "0" for point in root.iter(name))
        plural = name.replace("MethodPoint", "Method") + "s"
        assert visits == tuple(int(root[0].get(kind + plural)) for kind in ("visited", "num"))
        totals += visits
    return totals[:4] + if_any(totals[4:])


def sonar_totals(*arguments):
    lines = list(valid_xml("sonar", *arguments).iter("lineToCover"))
    branches = add_up((n.get("coveredBranches", 0), n.get("branchesToCover", 0)) for n in lines)
    return count(line.get("covered") == "true" for line in lines) + if_any(branches)


def genhtml_totals(genhtml, *arguments):
    """`genhtml` is the command, as a list. No error is ignored."""
    text = report("--format", "lcov", *arguments)
    Path("lcov.info").write_text(text)
    command = [*genhtml, "--branch-coverage", "-o", "genhtml", "lcov.info"]
    # A name with control characters is made printable, and so names no file.
    if re.search(r"^SF:.*\?", text, re.M):
        command.append("--no-source")
    result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    assert result.returncode == 0, result.stderr[:2000]
    pairs = re.findall(r"\((\d+) of (\d+) (?:line|function|branch)e?s?\)", result.stdout)
    return tuple(int(number) for pair in pairs for number in pair)


def agreed_totals(*arguments):
    """The totals, once every format has been seen to give the same."""
    totals = json_totals(*arguments)
    assert genhtml_totals(["genhtml"], *arguments) == totals
    for read in (cobertura_totals, opencover_totals):
        assert read(*arguments) == totals, read.__name__
    for name in ("table", "functions", "markdown"):
        assert text_totals(name, *arguments) == totals, name
    assert sonar_totals(*arguments) == text_totals("source", *arguments) == totals[:2] + totals[4:]
    return totals
