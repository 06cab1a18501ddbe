"""What a live recording is asked, through the command line and the library, at many sizes."""

import os
import subprocess
import tempfile
from collections import defaultdict
from statistics import median

from recording import ROUNDS, timed, wait_for_keepers
from subjects import SUBJECTS
from support.commands import covtrace
from support.programs import ROOT, build_with_library
from support.targets import Target, spawning
from wide import chosen

CONTROLS = [["snapshot", "-o", "snapshot.db"], ["status"], ["mark", "test"], ["reset"], ["stop"]]


def by_command_line(pid, subject):
    commands = {
        "doctor": ["doctor", "-p", pid],
        "attach": ["-p", pid, "--detach", *subject.options],
    }
    commands |= {control[0]: ["ctl", "-p", pid, *control] for control in CONTROLS}
    for name, command in commands.items():
        yield name, 1000 * timed(lambda command=command: covtrace(*command))


def by_library(pid, subject):
    client = build_with_library(ROOT / "tests" / "bench" / "library.c")
    command = [client, pid, *subject.options[1::2]]
    result = subprocess.run([*map(str, command)], capture_output=True, text=True, check=True)
    for name, time in map(str.split, result.stdout.splitlines()):
        yield name, float(time)


def main():
    for name in chosen(SUBJECTS):
        subject = SUBJECTS[name]()
        if not subject.waiting:
            continue
        with tempfile.TemporaryDirectory() as folder, spawning() as spawn:
            os.chdir(folder)
            os.environ["COVTRACE_PLAN_CACHE"] = f"{folder}/plans"
            target = Target(spawn, *subject.waiting)
            for way in (by_command_line, by_library):
                times = defaultdict(list)
                for _ in range(ROUNDS):
                    for step, time in way(target.pid, subject):
                        times[step].append(time)
                    wait_for_keepers()
                steps = (f"{step} {median(each):.1f}" for step, each in times.items())
                print(f"{name:8} ms {way.__name__}:", ", ".join(steps), flush=True)


if __name__ == "__main__":
    main()
