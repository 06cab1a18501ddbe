"""Reads a recording through its lcov report, and checks it against what a fixture states."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from support.commands import covtrace
from support.programs import FIXTURES


@dataclass
class Coverage:
    """True is hit and False not hit. What is unobserved, or has no code, is absent."""

    files: dict = field(default_factory=dict)  # path -> {line: state}
    functions: dict = field(default_factory=dict)  # linkage name -> state

    def lines(self, name):
        found = [lines for path, lines in self.files.items() if f"/{path}".endswith(f"/{name}")]
        assert len(found) <= 1, f"{name} names several files"
        return found[0] if found else {}

    def hit_lines(self):
        return {
            (Path(path).name, number)
            for path, lines in self.files.items()
            for number, hit in lines.items()
            if hit
        }


def parse_lcov(text):
    coverage = Coverage()
    for row in text.splitlines():
        kind, _, rest = row.partition(":")
        if kind == "SF":
            lines = coverage.files.setdefault(rest, {})
        elif kind == "DA":
            number, count = rest.split(",")[:2]
            lines[int(number)] = count != "0"
        elif kind == "FNDA":
            count, name = rest.split(",", 1)
            coverage.functions[name] = coverage.functions.get(name, False) or count != "0"
    return coverage


def read_coverage(recording="covtrace.db", *options):
    return parse_lcov(covtrace("report", recording, "--format", "lcov", *options).stdout)


def expectations(fixture, scenario=None):
    """
    What the comments in fixtures/FIXTURE state, as {line: state}. `/* hit */` and `/* not hit */`
    always hold; `/* hit: a b */` is hit in scenarios a and b, and not hit in the others.
    `scenario` is one name or a set of them.
    """
    ran = {scenario} if isinstance(scenario, str) else set(scenario or ())
    expected = {}
    for number, text in enumerate((FIXTURES / fixture).read_text().splitlines(), 1):
        if match := re.search(r"(?:/\*|//) (not )?hit(?:: ([\w -]+?))?(?: \*/|$)", text):
            expected[number] = not match[1] and (not match[2] or bool(ran & set(match[2].split())))
    assert expected, f"{fixture} states nothing"
    return expected


def check_lines(fixture, scenario=None, coverage=None):
    """Every line that the fixture comments on is in the report, with the state that it names."""
    expected = expectations(fixture, scenario)
    lines = (coverage or read_coverage()).lines(Path(fixture).name)
    assert {number: lines.get(number) for number in expected} == expected
