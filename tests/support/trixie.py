"""A Debian 13 tree with kcov and lcov 2, made once, and commands that run its tools."""

import fcntl
import shutil
import subprocess

from support.programs import BUILD

TREE = BUILD / "trixie"
LIBRARIES = TREE / "usr/lib/x86_64-linux-gnu"
PERL_FOLDERS = ["perl-base", "perl5/5.40", "perl/5.40"]


def mirror():
    """The Debian archive that apt is set up to use."""
    query = ["apt-get", "indextargets", "--format", "$(REPO_URI)", "Created-By: Packages"]
    found = subprocess.run([*query, "Label: Debian"], capture_output=True, text=True, check=True)
    assert found.stdout, "apt knows no Debian archive: run apt-get update"
    return found.stdout.split()[0]


def tree():
    """Returns the tree's folder. Making it needs root, and takes about a minute."""
    BUILD.mkdir(parents=True, exist_ok=True)
    with open(BUILD / "trixie.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (TREE / "complete").exists():
            shutil.rmtree(TREE, ignore_errors=True)
            # The first stage only downloads and verifies, so nothing is mounted or run in the tree.
            options = ["--variant=minbase", "--download-only", "--include=kcov,lcov"]
            command = ["/usr/sbin/debootstrap", *options, "trixie", TREE, mirror()]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            for package in (TREE / "var/cache/apt/archives").glob("*.deb"):
                subprocess.run(["dpkg-deb", "--extract", package, TREE], check=True)
                package.unlink()
            (TREE / "complete").touch()
    return TREE


def native(name):
    loader = LIBRARIES / "ld-linux-x86-64.so.2"
    return [str(loader), "--library-path", str(LIBRARIES), str(tree() / "usr/bin" / name)]


def perl(name):
    shared = [TREE / "usr/lib/lcov", TREE / "usr/share/perl5", TREE / "usr/share/perl/5.40"]
    folders = [*(LIBRARIES / folder for folder in PERL_FOLDERS), *shared]
    return [*native("perl"), *(f"-I{folder}" for folder in folders), str(TREE / "usr/bin" / name)]


def kcov():
    """The words that start kcov; add its arguments."""
    return native("kcov")


def lcov():
    return perl("lcov")


def genhtml():
    return perl("genhtml")
