"""Real servers on loopback, and load for them."""

import csv
import os
import re
import shutil
import signal
import socket
import subprocess
from pathlib import Path

from support import debian
from support.commands import TIMEOUT, wait_until
from support.ports import ReservedPort

NOBODY = {"user": 65534, "group": 65534, "extra_groups": []}
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


def connect(port):
    try:
        return socket.create_connection(("127.0.0.1", port), TIMEOUT)
    except ConnectionRefusedError:
        return None


def output_of(load):
    output, _ = load.communicate(timeout=TIMEOUT)
    assert load.returncode == 0, output
    return output


class Server:
    def __init__(self, spawn):
        self.spawn = spawn
        self.reserved = ReservedPort()
        self.port = self.reserved.number

    def start(self, *command, **options):
        self.process = self.spawn(*command, **QUIET, **options)
        self.pid = self.process.pid
        return wait_until(lambda: connect(self.port), "the server")

    def client(self, *command, **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return self.spawn(*command, **pipes, **options)


class Redis(Server):
    def __init__(self, spawn):
        super().__init__(spawn)
        self.program = debian.redis()
        settings = ["--bind", "127.0.0.1", "--port", self.port, "--save", ""]
        self.connection = self.start(self.program, *settings).makefile("rwb")

    def send(self, command):
        """Runs one command, and returns the first line of its reply."""
        self.connection.write(f"{command}\r\nECHO the-end\r\n".encode())
        self.connection.flush()
        reply = list(iter(self.connection.readline, b"the-end\r\n"))
        assert not reply[0].startswith(b"-"), reply
        return reply[0].decode().strip()

    def load(self, requests):
        benchmark = self.program.with_name("redis-benchmark")
        return self.client(
            benchmark, "-p", self.port, "-c", 8, "-n", requests, "-t", "get", "--csv"
        )

    @staticmethod
    def result(load):
        """Requests in a second, and the worst one's milliseconds."""
        [row] = csv.DictReader(output_of(load).splitlines())
        return float(row["rps"]), float(row["max_latency_ms"])


class Nginx(Server):
    """A master with two workers, which serves the current folder."""

    def __init__(self, spawn):
        super().__init__(spawn)
        Path("logs").mkdir()
        Path("index.html").write_text("hello\n")
        Path("nginx.conf").write_text(
            "daemon off; worker_processes 2; events {}\n"
            "http { access_log off; keepalive_requests 1000000;\n"
            f"  server {{ listen 127.0.0.1:{self.port}; root {Path.cwd()}; }} }}\n"
        )
        self.start(debian.nginx(), "-p", Path.cwd(), "-c", "nginx.conf").close()

    def reload(self):
        self.process.send_signal(signal.SIGHUP)

    def load(self, seconds, *options):
        url = f"http://127.0.0.1:{self.port}/"
        patience = f"--timeout={int(TIMEOUT)}s"
        return self.client("wrk", "-t1", "-c8", f"-d{seconds}", patience, *options, url)

    @staticmethod
    def result(load):
        output = output_of(load)
        assert "errors" not in output and "Non-2xx" not in output, output
        return float(re.search(r"Requests/sec: +([\d.]+)", output)[1])


class Postgres(Server):
    """A cluster in the current folder, which its unprivileged user must be able to write."""

    def __init__(self, spawn, flags="-O2"):
        super().__init__(spawn)
        tree = shutil.copytree(
            debian.postgresql(flags), Path("postgresql").resolve(), symlinks=True
        )
        self.programs = tree / "bin"
        self.options = {"env": {**os.environ, "LD_LIBRARY_PATH": str(tree / "lib")}, **NOBODY}
        initdb = [self.programs / "initdb", "-D", "data", "--no-sync", "--locale=C"]
        output_of(self.client(*initdb, **self.options))
        settings = ["-h", "127.0.0.1", "-p", self.port, "-k", "", "-F", "-c", "autovacuum=off"]
        self.start(self.programs / "postgres", "-D", "data", *settings, **self.options).close()
        wait_until(lambda: self.tool("pg_isready").wait() == 0, "PostgreSQL")
        output_of(self.tool("pgbench", "-i", "-q", "postgres"))

    def tool(self, name, *arguments):
        address = ["-h", "127.0.0.1", "-p", self.port]
        return self.client(self.programs / name, *address, *arguments, **self.options)

    def query(self, statement):
        return output_of(self.tool("psql", "-Atc", statement, "postgres")).strip()

    def load(self, seconds, *options):
        return self.tool("pgbench", "-n", "-S", "-c2", "-T", seconds, *options, "postgres")

    @staticmethod
    def result(load):
        """Transactions in a second, and the milliseconds that a connection took."""
        output = output_of(load)
        assert "failed transactions: 0 " in output, output
        patterns = (r"tps = ([\d.]+)", r"connection time = ([\d.]+)")
        return tuple(float(re.search(pattern, output)[1]) for pattern in patterns)
