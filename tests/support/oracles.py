"""What gcov and callgrind say ran, and what objdump says a program consists of."""

import json
import re
import subprocess
from collections import Counter
from pathlib import Path


def run_quietly(*command, **options):
    result = subprocess.run([*map(str, command)], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def gcov_lines(program, *arguments, run_as=None):
    """
    Runs a program built with --coverage. Returns {(file's name, line): whether it ran}, and the set
    of the lines that gcov itself marks as having code that did not run.
    """
    for counts in program.parent.glob("*.gcda"):
        counts.unlink()
    run_quietly(run_as or program, *arguments)
    notes = sorted(program.parent.glob("*.gcno"))
    lines, partly_run = {}, set()
    for unit in run_quietly("gcov", "--json-format", "--stdout", *notes).splitlines():
        for file in json.loads(unit)["files"]:
            for line in file["lines"]:
                key = Path(file["file"]).name, line["line_number"]
                lines[key] = lines.get(key, False) or line["count"] > 0
                if line["unexecuted_block"]:
                    partly_run.add(key)
    return lines, partly_run


def gcov_edges(program, *arguments):
    """Runs a program built with --coverage. Returns {line: its edges' counts, sorted}."""
    gcov_lines(program, *arguments)
    notes = next(program.parent.glob("*.gcno"))
    files = json.loads(run_quietly("gcov", "-b", "--json-format", "--stdout", notes))["files"]
    return {
        line["line_number"]: sorted(edge["count"] for edge in line["branches"])
        for file in files
        if Path(file["file"]).stem == program.name
        for line in file["lines"]
        if line["branches"]
    }


def callgrind_counts(program, *arguments):
    """Runs a program. Returns {link address: times run} for those of its instructions that ran."""
    options = ["--dump-instr=yes", "--dump-line=no", "--compress-pos=no", "--compress-strings=no"]
    options.append("--skip-plt=no")
    output = Path("callgrind.out")
    run_quietly(
        "valgrind",
        "--tool=callgrind",
        f"--callgrind-out-file={output}",
        *options,
        program,
        *arguments,
    )
    counts = Counter()
    is_own = follows_call = False
    for row in output.read_text().splitlines():
        if row.startswith("ob="):
            is_own = row[3:] == str(program.resolve())
        elif is_own and row.startswith("0x") and not follows_call:
            address, count = row.split()
            counts[int(address, 16)] += int(count)
        follows_call = row.startswith("calls=")
    return counts


def instructions(program):
    """{link address: (function, text)} for each instruction in .text."""
    found = {}
    listing = run_quietly("objdump", "--disassemble", "--no-show-raw-insn", "-j", ".text", program)
    for row in listing.splitlines():
        if match := re.fullmatch(r"[0-9a-f]+ <(.*)>:", row):
            function = match[1]
        elif match := re.fullmatch(r" *([0-9a-f]+):\t(.*)", row):
            found[int(match[1], 16)] = function, match[2]
    return found


def link_base(program):
    return int(re.search(r"LOAD +0x0+ (0x\w+)", run_quietly("readelf", "-lW", program))[1], 16)
