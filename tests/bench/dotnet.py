"""What recording .NET costs: a service's throughput, and waiting. Arguments choose parts."""

import functools
import os
import signal
import statistics
import subprocess
import sys
import time
from pathlib import Path

from recording import run_parts, timed
from support import managed
from support.commands import covtrace
from support.shop import Shop, requests_per_second
from support.targets import Attachment, Target

ROUNDS = int(os.environ.get("ROUNDS", 40))
WARM_UP, SLICE = 12, 0.25


def cpu_seconds(pid):
    tasks = Path(f"/proc/{pid}/task").iterdir()
    return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9


def run_slice(spawn, shop):
    """Requests in a second, and in a second of the service's CPU time."""
    before, began = cpu_seconds(shop.pid), time.monotonic()
    load = shop.load(spawn, "cart", 10)
    time.sleep(SLICE)
    load.send_signal(signal.SIGINT)
    rate = requests_per_second(load)
    return rate, rate * (time.monotonic() - began) / (cpu_seconds(shop.pid) - before)


def compare(spawn, label, shop, twin):
    """The two take turns, so that whatever else the machine does falls on both alike."""
    for each in (shop, twin):
        requests_per_second(each.load(spawn, "cart", WARM_UP if each is shop else 1))
    rounds = [(run_slice(spawn, shop), run_slice(spawn, twin)) for _ in range(ROUNDS)]
    rate = statistics.median(own[0] for own, _ in rounds)
    shares = [statistics.median(own[at] / other[at] for own, other in rounds) for at in (0, 1)]
    print(f"| {label} | {rate:,.0f} | {shares[0]:.1%} | {shares[1]:.1%} |", flush=True)


def throughput(spawn):
    print(
        "| Service | Requests a second | Of the twin's | For each CPU second |\n|---|--:|--:|--:|"
    )
    shop, twin = (Shop(functools.partial(Target, spawn)) for _ in range(2))
    requests_per_second(twin.load(spawn, "cart", WARM_UP))
    compare(spawn, "before", shop, twin)
    for options in ([], ["--branches", "--counts"]):
        began = time.monotonic()
        recording = Attachment(spawn, shop.pid, *options)
        print(f"the attach took {time.monotonic() - began:.2f} s", file=sys.stderr)
        compare(spawn, f"recorded {' '.join(options)}".strip(), shop, twin)
        recording.stop()
        compare(spawn, "afterwards", shop, twin)


def time_program(spawn, label, command, start, text="", options=()):
    """`start` gives a new process that waits for its input."""

    def attach():
        process, began = start(), time.perf_counter()
        recording = Attachment(spawn, process.pid, *options)
        seconds = time.perf_counter() - began
        recording.stop()
        os.kill(process.pid, signal.SIGKILL)
        return seconds

    works = [
        lambda: subprocess.run(command, input=text, text=True, capture_output=True, check=True),
        lambda: covtrace(*options, "--", *command, input=text),
        lambda: covtrace("report", "--format", "html"),
    ]
    measures = [*(functools.partial(timed, work) for work in works), attach]
    medians = [statistics.median(measure() for _ in range(3)) for measure in measures]
    print(f"| {label} |", *(f"{seconds:.2f} s |" for seconds in medians))


def waiting(spawn):
    print("| Program | Untraced | Launched | HTML report | Attach |\n|---|--:|--:|--:|--:|")
    for name in ("Worker", "Service"):
        command = [managed.DOTNET, managed.build_dotnet(name)]
        time_program(spawn, name, command, functools.partial(Target, spawn, *command))
    command = managed.csc_command("-", "Features.dll", "-optimize+")
    source = (managed.SOURCES / "Features.cs").read_text()
    start = functools.partial(managed.start_compiler, spawn, command)
    time_program(spawn, "csc", command, start, source, managed.COMPILER_MODULES)


if __name__ == "__main__":
    run_parts([waiting, throughput])
