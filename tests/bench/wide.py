"""Every way to record, on programs of many sizes. Arguments choose subjects and ways."""

import os
import subprocess
import sys
import tempfile
from statistics import median

from recording import ROUNDS, peak_megabytes, timed, wait_for_keepers
from subjects import SUBJECTS
from support.programs import COVTRACE, ROOT, build_with_library

WAYS = {
    "lines": [],
    "functions": ["--level", "function"],
    "branches": ["--branches"],
    "counts": ["--counts"],
    "stacks": ["--stacks"],
}


def commands(subject):
    """The command line of each way to run the subject."""
    tools = {"native": []}
    for way, options in WAYS.items():
        tools[way] = [COVTRACE, *options, *subject.options, "--"]
    tools["profile"] = [COVTRACE, "profile", *subject.debug_options, "-o", "cpu.pb.gz", "--"]
    tools["trace"] = [COVTRACE, "trace", *subject.options, "--function", subject.entry, "--"]
    if not subject.options:
        tools["library"] = [build_with_library(ROOT / "examples" / "first_hits.c")]
    return {way: [*map(str, tool + subject.command)] for way, tool in tools.items()}


def run(command):
    result = subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    assert result.returncode == 0, result.stderr[-2000:]


def measure(command):
    times = []
    for _ in range(ROUNDS):
        times.append(timed(lambda: run(command)))
        wait_for_keepers()
    memory = peak_megabytes(command)
    wait_for_keepers()
    return f"{median(times):7.3f} s {memory:6.0f} MB"


def chosen(names):
    return [name for name in names if name in sys.argv[1:]] or list(names)


def main():
    for name in chosen(SUBJECTS):
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            lines = commands(SUBJECTS[name]())
            for way in chosen(lines):
                print(f"{name:8} {way:10} {measure(lines[way])}", flush=True)


if __name__ == "__main__":
    main()
