"""Reads reports as their consumers do. Totals are (lines hit, lines, functions hit, functions)."""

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


def valid_xml(name, *arguments):
    text = report("--format", name, *arguments)
    command = ["xmllint", "--noout", "--schema", ROOT / f"tests/schemas/{name}.xsd", "-"]
    result = subprocess.run(command, input=text, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[:2000]
    return ElementTree.fromstring(text)


def json_totals(*arguments):
    document = report_json(*arguments)
    totals = ()
    for kind in ("lines", "functions"):
        states = [item["state"] for file in document["files"] for item in file[kind]]
        assert document["totals"][kind] == {
            state: states.count(state) for state in ("hit", "not_hit", "unobserved")
        }
        totals += count(state == "hit" for state in states if state != "unobserved")
    return totals


def text_totals(name, *arguments):
    row = re.findall(r"^.*\bTotal\b.*$", report("--format", name, *arguments), re.M)[-1]
    return tuple(int(number) for pair in re.findall(r"(\d+)/(\d+)", row) for number in pair)


def cobertura_totals(*arguments):
    root = valid_xml("cobertura", *arguments)
    lines = count(line.get("hits") == "1" for line in root.iterfind(".//class/lines/line"))
    assert lines == (int(root.get("lines-covered")), int(root.get("lines-valid")))
    return lines + count(
        method.find("lines/line[@hits='1']") is not None for method in root.iter("method")
    )


def opencover_totals(*arguments):
    root = valid_xml("opencover", *arguments)
    totals = count(point.get("vc") == "1" for point in root.iter("SequencePoint"))
    totals += count(point.get("vc") == "1" for point in root.iter("MethodPoint"))
    names = ["visitedSequencePoints", "numSequencePoints", "visitedMethods", "numMethods"]
    assert totals == tuple(int(root.find("Summary").get(name)) for name in names)
    return totals


def sonar_totals(*arguments):
    return count(
        line.get("covered") == "true" for line in valid_xml("sonar", *arguments).iter("lineToCover")
    )


def genhtml_totals(genhtml, *arguments):
    """`genhtml` is the command, as a list. No error is ignored."""
    text = report("--format", "lcov", *arguments)
    Path("lcov.info").write_text(text)
    command = [*genhtml, "-o", "genhtml", "lcov.info"]
    # A name with control characters is made printable, and so names no file.
    if re.search(r"^SF:.*\?", text, re.M):
        command.append("--no-source")
    result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    assert result.returncode == 0, result.stderr[:2000]
    pairs = re.findall(r"\((\d+) of (\d+) (?:line|function)s?\)", result.stdout)
    return tuple(int(number) for pair in pairs for number in pair)


def agreed_totals(*arguments):
    """The totals, once every format has been seen to give the same."""
    totals = json_totals(*arguments)
    assert genhtml_totals(["genhtml"], *arguments) == totals
    for read in (cobertura_totals, opencover_totals):
        assert read(*arguments) == totals, read.__name__
    for name in ("table", "functions", "markdown"):
        assert text_totals(name, *arguments) == totals, name
    assert sonar_totals(*arguments) == text_totals("source", *arguments) == totals[:2]
    return totals
