"""Programs that take commands on standard input, and recordings attached to them."""

import itertools
import os
import signal
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

from support.commands import TIMEOUT, covtrace, wait_until
from support.programs import COVTRACE

PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
_numbers = itertools.count()


@contextmanager
def spawning():
    """Gives a function like subprocess.Popen, and kills the process groups that it has started."""
    started = []

    def start(*arguments, **options):
        started.append(subprocess.Popen([*map(str, arguments)], start_new_session=True, **options))
        return started[-1]

    try:
        yield start
    finally:
        for process in reversed(started):
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


class Target:
    """A running fixture that prints "ready", then answers each line of input with one line."""

    def __init__(self, spawn, *command, **options):
        self.process = spawn(*command, **PIPES, **options)
        self.pid = self.process.pid
        assert self.process.stdout.readline() == "ready\n"

    def ask(self, command):
        self.process.stdin.write(f"{command}\n")
        answer = self.process.stdout.readline()
        assert answer, f"the target ended with {self.process.wait()}"
        return answer.strip()

    def finish(self):
        """Ends its input, checks that it exits with 0, and returns its last words."""
        rest, _ = self.process.communicate(timeout=TIMEOUT)
        assert self.process.returncode == 0
        return rest


class Attachment:
    """covtrace -p PID, running beside the test."""

    def __init__(self, spawn, pid, *options, wait=True, prefix=()):
        self.ready = Path(f"ready-{next(_numbers)}").resolve()
        self.process = spawn(
            *prefix,
            *(COVTRACE, "-p", pid, "--ready-file", self.ready, *options),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        if wait:
            wait_until(lambda: self.ready.exists() or self.process.poll() is not None, "the attach")
            assert self.ready.exists(), self.process.stdout.read()

    def wait(self):
        """Waits for a successful end, and returns all that it printed."""
        output, _ = self.process.communicate(timeout=TIMEOUT)
        assert self.process.returncode == 0, output
        return output

    def stop(self, number=signal.SIGINT):
        self.process.send_signal(number)
        return self.wait()


def changed_bytes(pid):
    """How many bytes of the process's code differ from the files that it maps."""
    changed = 0
    thread = next(path for path in Path(f"/proc/{pid}/task").iterdir() if _maps(path.name)).name
    with open(f"/proc/{thread}/mem", "rb", buffering=0) as memory:
        for addresses, modes, offset, _, inode, *_ in map(str.split, _maps(thread)):
            if "x" not in modes or "s" in modes or inode == "0":
                continue
            start, end = (int(address, 16) for address in addresses.split("-"))
            with open(f"/proc/{thread}/map_files/{start:x}-{end:x}", "rb") as file:
                file.seek(int(offset, 16))
                original = file.read(end - start)
            memory.seek(start)
            current = memory.read(len(original))
            if current != original:
                changed += sum(one != other for one, other in zip(original, current, strict=True))
    return changed


def has_stubs(pid):
    return any("covtrace-stubs" in mapping for mapping in _maps(pid))


def _maps(thread):
    return Path(f"/proc/{thread}/maps").read_text().splitlines()


def read_threads(pid, name):
    """The text of /proc/PID/task/*/NAME, for the threads that do not end meanwhile."""
    texts = []
    for task in Path(f"/proc/{pid}/task").iterdir():
        with suppress(FileNotFoundError, ProcessLookupError):
            texts.append((task / name).read_text())
    return texts


def children_of(pid):
    return [int(child) for text in read_threads(pid, "children") for child in text.split()]


def thread_states(pid):
    return {text.rpartition(")")[2].split()[0] for text in read_threads(pid, "stat")}


def suspend(pid):
    """Sends SIGSTOP, which the threads obey one by one, and waits for the last."""
    os.kill(pid, signal.SIGSTOP)
    wait_until(lambda: thread_states(pid) == {"T"}, "the process to stop")


@contextmanager
def frozen(pid):
    suspend(pid)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def keepers_of(pid):
    """The keeper processes of the recordings attached to `pid`, by the command line they keep."""
    keepers = []
    for folder in Path("/proc").glob("[0-9]*"):
        try:
            if (folder / "comm").read_text() == "covtrace-keeper\n":
                if f"\0-p\0{pid}\0" in (folder / "cmdline").read_text():
                    keepers.append(int(folder.name))
        except OSError:
            continue
    return keepers


def has_exited(pid):
    """True once all its threads have closed their files, which a command line does not tell."""
    try:
        return "State:\tZ" in (status := Path(f"/proc/{pid}/status").read_text()) and (
            "Threads:\t1\n" in status
        )
    except OSError:
        return True


def status_of(pid):
    """What `covtrace ctl status` prints, as a dictionary."""
    lines = covtrace("ctl", "-p", pid, "status").stdout.splitlines()
    return dict(line.split(": ", 1) for line in lines)


def traps_during(pid, work):
    before = int(status_of(pid)["traps"])
    work()
    return int(status_of(pid)["traps"]) - before
