"""Programs in overlays of one image, started the way that a container runtime starts them."""

import re
import shutil
import subprocess
from pathlib import Path

from support.commands import wait_until
from support.targets import PIPES, Target, children_of

OWN_PIDS = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]

# Forks the container's first process, which enters its root and waits for a line before its exec.
RUNTIME = """
import os, sys
if os.fork():
    sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
os.chroot(sys.argv[1])
print("created", flush=True)
os.read(0, 1)
os.execv("/app/server", ["server"])
"""


def make_image(folder, program):
    """Puts `program` at /app/server in `folder`, with its libraries."""
    libraries = re.findall(r"(/\S+) \(", subprocess.check_output(["ldd", program], text=True))
    for source, path in [(program, "/app/server"), *((path, path) for path in libraries)]:
        Path(f"{folder}{path}").parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, f"{folder}{path}")


def mount_overlay(name, image="image"):
    """The shell command that mounts a container's root at NAME/root."""
    for folder in ("upper", "work", "root"):
        Path(name, folder).mkdir(parents=True)
    layers = f"lowerdir={image},upperdir={name}/upper,workdir={name}/work,volatile"
    return f"mount -t overlay overlay -o {layers} {name}/root"


class Container(Target):
    """Created, with a process that has yet to exec the program. It is a Target once it is run."""

    def __init__(self, spawn, name, image="image"):
        script = f'{mount_overlay(name, image)} && exec /usr/bin/python3 -ISc "$0" {name}/root'
        self.process = spawn("unshare", "--mount", "sh", "-c", script, RUNTIME, **PIPES)
        assert self.process.stdout.readline() == "created\n"
        (self.pid,) = wait_until(lambda: children_of(self.process.pid), "the container")

    def run(self):
        assert self.ask("") == "ready"
        return self
