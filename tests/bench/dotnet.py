"""Measures an ASP.NET Core service around recordings, for docs/performance.md."""

import functools
import os
import signal
import statistics
import sys
import tempfile
import time
from pathlib import Path

from support.shop import Shop, requests_per_second
from support.targets import Attachment, Target, spawning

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


def main():
    print(
        "| Service | Requests a second | Of the twin's | For each CPU second |\n|---|--:|--:|--:|"
    )
    with spawning() as spawn, tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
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


if __name__ == "__main__":
    main()
