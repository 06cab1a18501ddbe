"""Reads counts and edges from the JSON report, and what a fixture states of them."""

import json
import re
from pathlib import Path

from support.commands import covtrace
from support.programs import FIXTURES


def read_file(fixture, recording="covtrace.db"):
    report = json.loads(covtrace("report", recording, "--format", "json").stdout)
    [file] = [each for each in report["files"] if Path(each["path"]).name == Path(fixture).name]
    return file


def count_of(item):
    """A lower bound is given as text, so that it equals no number."""
    return f"at least {item['count']}" if item.get("at_least") else item["count"]


def calls(fixture, recording="covtrace.db"):
    return {each["title"]: count_of(each) for each in read_file(fixture, recording)["functions"]}


def edges(fixture, recording="covtrace.db"):
    """{line: the edges of all its branches}"""
    lines = read_file(fixture, recording)["lines"]
    return {line["line"]: sum(line["branches"], []) for line in lines if "branches" in line}


def stated(fixture, word):
    """{line: text} for the comments of the form `WORD: text`."""
    rows = enumerate((FIXTURES / fixture).read_text().splitlines(), 1)
    pattern = re.compile(rf"(?:/\*|//) {word}: (.*?)(?: \*/|$)")
    found = {number: match[1] for number, text in rows if (match := pattern.search(text))}
    assert found, f"{fixture} states no {word}"
    return found


def check_counts(fixture, rounds, recording="covtrace.db"):
    """Each line with `count: SHARE` ran SHARE times for each of the rounds."""
    found = {line["line"]: count_of(line) for line in read_file(fixture, recording)["lines"]}
    expected = {line: rounds * float(share) for line, share in stated(fixture, "count").items()}
    assert {line: found.get(line) for line in expected} == expected
