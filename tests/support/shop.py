"""The ASP.NET Core fixture, and load for it."""

import re
import subprocess
import urllib.request

from support.commands import TIMEOUT
from support.managed import DOTNET, build_dotnet

ROUTES = {
    "cart": "/cart?quantity=2",
    "bulk": "/cart?quantity=20",
    "search": "/search?word=7",
    "missing": "/search?word=none",
    "refund": "/refund",
    "health": "/health",
}


class Shop:
    def __init__(self, start):
        self.target = start(DOTNET, build_dotnet("Service"))
        self.pid = self.target.pid
        self.address = self.target.ask("address")

    def get(self, scenario):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(self.address + ROUTES[scenario], timeout=TIMEOUT) as response:
            return response.read().decode()

    def load(self, spawn, scenario, seconds):
        """Starts wrk, which also stops on SIGINT."""
        options = ["-t1", "-c8", f"-d{seconds}s", f"--timeout={int(TIMEOUT)}s"]
        return spawn("wrk", *options, self.address + ROUTES[scenario], stdout=subprocess.PIPE)


def requests_per_second(load):
    """Waits for wrk's end, and checks that no request failed."""
    report = load.communicate(timeout=TIMEOUT)[0].decode()
    assert "Socket errors" not in report and "Non-2xx" not in report, report
    return float(re.search(r"Requests/sec: *([\d.]+)", report)[1])
