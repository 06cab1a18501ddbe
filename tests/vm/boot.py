"""Runs the core end-to-end tests and test_kill.py on Debian's stock kernels, in QEMU."""

import argparse
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support.programs import BUILD, COVTRACE, ROOT

FOLDER = BUILD / "vm"
# The guest has no compiler, so the same tests run here first and leave their fixtures behind.
GUEST_BUILD = FOLDER / "build"
PACKAGES = Path("/usr/lib/python3/dist-packages")
PYTEST_NEEDS = ["*pytest", "pluggy", "iniconfig", "packaging", "attr", "attrs", "py", "py.py"]
PROGRAMS = ["/usr/bin/python3", "/usr/bin/unshare", "/usr/bin/dash", "/usr/bin/env"]
# Only the instruction cases depend on both the compiler and the kernel.
SELECTION = "not (O0 or O3 or clang or Os or static or no-pie) or instructions"
SHORT_SELECTION = (
    "(instructions and gcc and O2) or sigkill or killed_keeper"
    " or (gcc and O2 and not (pie or static) and (awkward or workers_that or posix_spawn))"
)
MARKED = re.compile(r"mark\.(core|stubs)")

INIT = """#!/bin/busybox sh
/bin/busybox --install -s /busybox
export PATH=/usr/bin:/busybox
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs dev /dev
ip link set lo up
cd {root}
case $(uname -r) in 6.1.*) marks=core ;; *) marks="core or stubs" ;; esac
CI=true PAUSE=50000 COVTRACE_BUILD={build} KILLS={kills} {pytest} -m "$marks"
echo "guest status $?"
poweroff -f
"""


def kernel(series):
    """The newest cloud kernel of a series, such as 6.1."""
    folder = FOLDER / series
    if not list(folder.glob("boot/vmlinuz-*")):
        pattern = rf"^linux-image-{re.escape(series)}\.[0-9].*-cloud-amd64-unsigned$"
        found = subprocess.check_output(["apt-cache", "search", "--names-only", pattern], text=True)
        names = [line.split()[0] for line in found.splitlines()]
        newest = max(names, key=lambda name: [*map(int, re.findall(r"\d+", name))])
        folder.mkdir(parents=True, exist_ok=True)
        subprocess.run(["apt-get", "-qq", "download", newest], cwd=folder, check=True)
        subprocess.run(["dpkg-deb", "--extract", *folder.glob("*.deb"), folder], check=True)
    return next(folder.glob("boot/vmlinuz-*"))


def files_under(folder, left_out=()):
    return [
        path
        for path in folder.rglob("*")
        if path.is_file() and not set(path.relative_to(folder).parts) & set(left_out)
    ]


def libraries_of(programs):
    listing = subprocess.run(["ldd", *programs], capture_output=True, text=True).stdout
    return re.findall(r"(/\S+) \(0x", listing)


def make_image(init):
    """An initramfs in which every file lies where it does here."""
    standard = Path(sysconfig.get_path("stdlib"))
    files = [*map(Path, PROGRAMS), *files_under(GUEST_BUILD, ["go-cache"])]
    files += files_under(
        standard, ["test", "lib2to3", *(p.name for p in standard.glob("config-*"))]
    )
    files += libraries_of([path for path in files if path.open("rb").read(4) == b"\x7fELF"])
    # glibc loads it for pthread_exit.
    files += [*files_under(ROOT / "tests"), "/lib/x86_64-linux-gnu/libgcc_s.so.1"]
    for path in (path for pattern in PYTEST_NEEDS for path in PACKAGES.glob(pattern)):
        files += files_under(path) if path.is_dir() else [path]

    tree = FOLDER / "tree"
    shutil.rmtree(tree, ignore_errors=True)
    for name in ("proc", "sys", "dev", "tmp", "run", "bin", "busybox"):
        (tree / name).mkdir(parents=True)
    for path in {*map(str, files), "/bin/busybox"}:
        copy = tree / path.lstrip("/")
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(path, copy)
    (tree / "bin/sh").symlink_to("/usr/bin/dash")
    (tree / "init").write_text(init)
    (tree / "init").chmod(0o755)
    image = FOLDER / "initramfs.cpio"
    subprocess.run(
        f"find . | cpio --quiet -o -H newc > ../{image.name}", shell=True, cwd=tree, check=True
    )
    return image


def boot(series, image, arguments):
    # One CPU: with two, the emulator runs stale code where the kernel rewrites it, as it does for
    # each single-stepped probe and each tracepoint.
    command = ["qemu-system-x86_64", "-accel", "tcg", "-cpu", "max", "-m", "2048"]
    command += ["-nic", "none", "-display", "none", "-monitor", "none", "-no-reboot"]
    log = FOLDER / f"{series}.log"
    command += ["-serial", f"file:{log}", "-kernel", kernel(series), "-initrd", image]
    command += ["-append", f"console=ttyS0 quiet panic=-1 {arguments}"]
    subprocess.run(command, check=True, timeout=3600)
    output = log.read_text(errors="replace")
    print(f"Linux {series} {arguments}\n{output}", flush=True)
    return "guest status 0" in output


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--short", action="store_true", help="a few tests, and 8 kills")
    parser.add_argument("--only", help="a pytest -k expression")
    parser.add_argument("--append", default="", help="for the kernel's command line")
    parser.add_argument("series", nargs="*", default=["6.1", "6.12"])
    options = parser.parse_args()

    shutil.rmtree(GUEST_BUILD, ignore_errors=True)
    GUEST_BUILD.mkdir(parents=True)
    shutil.copy(COVTRACE, GUEST_BUILD)
    pytest = ["/usr/bin/python3", "-B", "-m", "pytest", "-c", "tests/pytest.ini"]
    pytest += [
        "-k",
        options.only or (SHORT_SELECTION if options.short else SELECTION),
        "--tb=short",
    ]
    # The guest lacks what some of the other files import.
    pytest += [
        str(path) for path in ROOT.glob("tests/*/test_*.py") if MARKED.search(path.read_text())
    ]
    environment = {**os.environ, "COVTRACE_BUILD": str(GUEST_BUILD), "KILLS": "0"}
    subprocess.run([*pytest, "-m", "core or stubs"], cwd=ROOT, env=environment, check=True)

    image = make_image(
        INIT.format(
            root=shlex.quote(str(ROOT)),
            build=shlex.quote(str(GUEST_BUILD)),
            kills=8 if options.short else 200,
            pytest=shlex.join([*pytest, "--color=no", "--durations=30"]),
        )
    )
    with ThreadPoolExecutor() as guests:
        passed = guests.map(lambda series: boot(series, image, options.append), options.series)
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
