"""Builds and records the programs under fixtures/programs, which put the planner to the test."""

import json
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from support.commands import covtrace
from support.coverage import Coverage
from support.oracles import run_quietly
from support.programs import FIXTURES

PROGRAMS = FIXTURES / "programs"
LINKED = ["linked.c", "linked_other.c", "linked.h"]


def build_linked(toolchain, output="linked"):
    """Builds the program of two units in the current folder, where a test may take it apart."""
    compiler, *flags = toolchain.split()
    if compiler == "clang" and "-flto" in flags:
        flags.insert(0, "-fuse-ld=lld")
    for name in ("linked", "linked_other"):
        run_quietly(compiler, "-g", *flags, "-c", PROGRAMS / f"{name}.c")
    run_quietly(compiler, "-g", *flags, "-o", output, "linked.o", "linked_other.o")
    return Path(output).resolve()


def stripped(program, *options):
    """A stripped copy in the current folder."""
    copy = Path(shutil.copy(program, "stripped")).resolve()
    run_quietly("strip", *options, copy)
    return copy


@dataclass
class Recorded(Coverage):
    """Unlike lcov, has functions without a source, by readable name, and what is unobserved."""

    summary: str = ""


def _state(entry):
    return entry.get("reason") or entry["state"] == "hit"


def record(program, *arguments, options=(), **settings):
    """Records a run, which must print and return what it does untraced. Returns the coverage."""
    untraced = subprocess.run([program, *map(str, arguments)], capture_output=True, text=True)
    traced = covtrace(*options, "--", program, *arguments, status=untraced.returncode, **settings)
    assert traced.stdout == untraced.stdout
    coverage = Recorded(summary=traced.stderr)
    for file in json.loads(covtrace("report", "--format", "json").stdout)["files"]:
        if file["lines"]:
            coverage.files[file["path"]] = {row["line"]: _state(row) for row in file["lines"]}
        coverage.functions |= {entry["title"]: _state(entry) for entry in file["functions"]}
    return coverage
