"""Every way to record and to report, on programs of many sizes. Arguments choose among both."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from recording import ROUNDS, peak_megabytes, timed, wait_for_keepers
from reports import measure as measure_report
from subjects import SUBJECTS
from support.programs import COVTRACE, ROOT, build_with_library

WAYS = {
    "lines": [],
    "functions": ["--level", "function"],
    "branches": ["--branches"],
    "counts": ["--counts"],
    "stacks": ["--stacks"],
}
FORMATS = "table functions source never-run html markdown json lcov cobertura opencover sonar drcov"
REPORTS = {
    **{f"as-{name}": ["report", "--format", name, "-o", "out.html"] for name in FORMATS.split()},
    "merge": ["merge", "-o", "merged.db", "covtrace.db", "covtrace.db"],
    "diff": ["diff", "covtrace.db", "covtrace.db"],
    "patch": ["report", "--patch", "change.diff"],
}


def commands(subject):
    """The command line of each way to run the subject."""
    tools = {"native": []}
    tools["uncached"] = ["env", "COVTRACE_PLAN_CACHE=", COVTRACE, *subject.options, "--"]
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
    """The first run, whose memory is measured, leaves a plan in the cache for the others."""
    memory = peak_megabytes(command)
    times = []
    for _ in range(ROUNDS):
        wait_for_keepers()
        times.append(timed(lambda: run(command)))
    wait_for_keepers()
    return f"{median(times):7.3f} s {memory:6.0f} MB"


def write_patch():
    """A change to every tenth line of the recorded code."""
    run([COVTRACE, "report", "--format", "json", "-o", "report.json"])
    with open("change.diff", "w") as patch:
        for file in json.loads(Path("report.json").read_text())["files"]:
            patch.write(f"--- {file['path']}\n+++ {file['path']}\n")
            for line in file["lines"][::10]:
                patch.write(f"@@ -{line['line']} +{line['line']} @@\n-old\n+new\n")


def time_reports(name, record, jobs):
    run(record)
    wait_for_keepers()
    write_patch()
    for job in jobs:
        seconds, megabytes = measure_report(COVTRACE, *REPORTS[job], rounds=ROUNDS)
        print(f"{name:8} {job:12} {seconds:7.3f} s {megabytes:6.0f} MB", flush=True)


def chosen(names):
    return [name for name in names if name in sys.argv[1:]] or list(names)


def main():
    for name in chosen(SUBJECTS):
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            os.environ["COVTRACE_PLAN_CACHE"] = f"{folder}/plans"
            lines = commands(SUBJECTS[name]())
            ways = chosen([*lines, *REPORTS])
            for way in (way for way in ways if way in lines):
                print(f"{name:8} {way:12} {measure(lines[way])}", flush=True)
            if jobs := [way for way in ways if way in REPORTS]:
                time_reports(name, lines["lines"], jobs)


if __name__ == "__main__":
    main()
