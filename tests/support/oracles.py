"""What gcov and callgrind say ran, and what objdump says a program consists of."""

import json
import re
import subprocess
from pathlib import Path


def run_quietly(*command, **options):
    result = subprocess.run([*map(str, command)], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def gcov_lines(program, *arguments):
    """
    Runs a program built with --coverage. Returns {(file's name, line): whether it ran}, and the set
    of the lines that gcov itself marks as having code that did not run.
    """
    for counts in program.parent.glob("*.gcda"):
        counts.unlink()
    run_quietly(program, *arguments)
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


def callgrind_addresses(program, *arguments):
    """Runs a program. Returns the link addresses of those of its instructions that ran."""
    options = ["--dump-instr=yes", "--dump-line=no", "--compress-pos=no", "--compress-strings=no"]
    output = Path("callgrind.out")
    run_quietly(
        "valgrind",
        "--tool=callgrind",
        f"--callgrind-out-file={output}",
        *options,
        program,
        *arguments,
    )
    addresses = set()
    is_own = follows_call = False
    for row in output.read_text().splitlines():
        if row.startswith("ob="):
            is_own = row[3:] == str(program.resolve())
        elif is_own and row.startswith("0x") and not follows_call:
            addresses.add(int(row.split()[0], 16))
        follows_call = row.startswith("calls=")
    return addresses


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
