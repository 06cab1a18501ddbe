"""Whom covtrace profile samples, for how long, and how it ends."""

import os
import re
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest
from support.commands import TIMEOUT, covtrace, wait_until
from support.profiles import Profiling, Stacks, fixture, profile_command, run
from support.programs import COVTRACE, FIXTURES
from support.targets import children_of, suspend, thread_states

pytestmark = pytest.mark.root

NODE = (
    "node",
    "--perf-basic-prof",
    "--interpreted-frames-native-stack",
    "--no-logfile-per-isolate",
)
PLUGIN = "gcc -O2 -shared -fPIC -DNAME="


def assert_known_shares(stacks):
    for name, share in {"half": 50, "third": 30, "fifth": 20}.items():
        assert stacks.percent("main", name) == pytest.approx(share, abs=2)


def test_shares_match_and_the_command_keeps_its_output_and_status():
    stacks, result = profile_command(fixture("shares.c"), 15, status=7)
    assert_known_shares(stacks)
    assert stacks.total() == pytest.approx(1500, rel=0.25)
    assert result.stdout == "done\n"


def test_top_is_the_default_and_shows_self_and_total():
    result = covtrace("profile", "-F", 999, "--no-inline", "--", fixture("shares.c"), 5, status=7)
    rows = re.findall(r"^ *([\d.]+)% +\S+s +([\d.]+)% +\S+s +shares +(\w+)$", result.stdout, re.M)
    shares = {name: (float(own), float(total)) for own, total, name in rows}
    assert [name for *_, name in rows[:3]] == ["half", "third", "fifth"]
    assert shares["half"] == pytest.approx((50, 50), abs=5)
    assert shares["main"] == pytest.approx((0, 100), abs=2)


@pytest.mark.core
def test_threads_children_programs_and_libraries_are_followed(spawn, start):
    libraries = [fixture("plugin.c", PLUGIN + name) for name in ("first", "other")]
    family = start(fixture("family.c"), fixture("awkward.c"), *libraries)
    bystander = spawn(fixture("shares.c"), 1000)
    profiling = Profiling(spawn, family.pid, "-F", 999, "--threads")
    addresses = family.finish().split()
    bystander.kill()
    stacks = profiling.stacks()

    # An emulated or starved CPU misses ticks. Twice the number would mean two clocks.
    plausible = range(50, 500)
    assert addresses[0] == addresses[1]
    assert not stacks.through("shares .*")
    for chain in [
        (f"family {family.pid}", r"elder \d+", ".*", ".*", "old_thread"),
        (f"family {family.pid}", r"younger \d+", ".*", ".*", "new_thread"),
        ("main", "old_child"),
        ("main", "new_child"),
    ]:
        assert stacks.through(*chain).total() in plausible, chain
    assert stacks.through(r"awkward \d+").through("main", *["recurse"] * 6, "leaf")
    for name in ("first", "other"):
        assert stacks.through("main", "use_library", "run", name)
        assert stacks.through(name).total() in plausible


def test_threads_born_during_the_attach_are_sampled_once(spawn, start):
    churn = start(fixture("churn.c"))
    profiling = Profiling(spawn, churn.pid, "-F", 999, "--threads")
    churn.finish()
    counts = {}
    for names, count in profiling.stacks().through("measured").items():
        counts[names[1]] = counts.get(names[1], 0) + count
    assert len(counts) == 8
    assert all(count == pytest.approx(100, rel=0.4) for count in counts.values()), counts


def test_a_program_that_was_replaced_on_disk(spawn, start):
    program = start(shutil.copy(fixture("shares.c"), Path.cwd()), 10, "wait")
    Path("shares").unlink()
    shutil.copy(fixture("awkward.c"), "shares")
    profiling = Profiling(spawn, program.pid, "-F", 999)
    program.process.stdin.close()
    assert_known_shares(profiling.stacks())


def test_a_program_that_is_overwritten_in_place_does_not_end_the_profile():
    run("strip", "-o", "bare", fixture("shares.c"))
    script = f"./bare 3; cat {fixture('awkward.c')} >bare; ./bare 3; : >bare"
    stacks, _ = profile_command("sh", "-c", script)
    assert stacks.through("bare").total() == pytest.approx(500, rel=0.3)
    assert stacks.through("recurse").total() < 260


def test_a_command_that_runs_as_the_user_of_sudo():
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        program = shutil.copy(fixture("shares.c"), folder)
        environment = {**os.environ, "SUDO_UID": "65534", "SUDO_GID": "65534"}
        stacks, _ = profile_command(program, 3, status=7, env=environment)
    assert stacks.through("main", "half")
    assert Path("launch.folded").stat().st_uid == 65534


def test_a_process_whose_main_thread_has_exited(spawn, start):
    churn = start(fixture("churn.c"), "leave")
    wait_until(lambda: not Path(f"/proc/{churn.pid}/maps").read_text(), "the main thread's exit")
    profiling = Profiling(spawn, churn.pid, "-F", 999)
    churn.finish()
    assert profiling.stacks().through("start_thread|libc.*", "worker", "measured").total() > 400


def start_container(start, *command):
    """Runs a command with its own pids and /tmp, and with /mnt an overlay of the folder "lower"."""
    script = (
        "mount -t tmpfs tmpfs /run && mkdir /run/upper /run/work && mount -t overlay overlay -o "
        "lowerdir=lower,upperdir=/run/upper,workdir=/run/work /mnt && "
        'mount -t tmpfs tmpfs /tmp && cd /tmp && exec "$@"'
    )
    container = start(
        "unshare", "--pid", "--fork", "--mount-proc", "sh", "-c", script, "sh", *command
    )
    return container, children_of(container.pid)[0]


def test_a_target_in_a_container(spawn, start):
    Path("lower").mkdir()
    shutil.copy(fixture("shares.c"), "lower")
    container, pid = start_container(start, "/mnt/shares", 10, "wait")
    profiling = Profiling(spawn, pid, "-F", 999, "--threads")
    container.process.stdin.close()
    stacks = profiling.stacks()
    assert_known_shares(stacks)
    assert stacks.through(f"shares {pid}") == stacks


def test_node_in_a_container_shows_its_functions(spawn, start):
    Path("lower").mkdir()
    shutil.copy(FIXTURES / "stacks" / "busy.js", "lower")
    container, pid = start_container(start, *NODE, "/mnt/busy.js")
    profiling = Profiling(spawn, pid, "-F", 999)
    container.finish()
    stacks = profiling.stacks().through(".*sumOfRoots /mnt/busy.js:.*")
    assert stacks.total() > 200
    assert stacks.through("node", "_start").percent(".*keepBusy .*", ".*sumOfRoots .*") > 90


def test_java_shows_its_methods_from_a_map_written_late(spawn, start):
    run("javac", "-d", ".", FIXTURES / "stacks" / "Busy.java")
    options = ("-XX:+PreserveFramePointer", "-XX:CompileCommand=quiet")
    java = start("java", *options, "-XX:CompileCommand=dontinline,Busy::*", "Busy")
    profiling = Profiling(spawn, java.pid, "-F", 999)
    java.ask("")
    run("jcmd", java.pid, "Compiler.perfmap")
    profiling.stop()
    java.finish()
    Path(f"/tmp/perf-{java.pid}.map").unlink()
    stacks = profiling.stacks().through(r"double Busy\.sumOfRoots\(int\)")
    assert stacks.total() > 100
    assert stacks.percent(r"\[cut\]") < 5
    assert stacks.through(r"JavaMain|libjli.*").through(r"double Busy\.keepBusy\(int\)")


def test_generated_code_without_a_map_gets_advice():
    _, result = profile_command("node", FIXTURES / "stacks" / "busy.js", input="")
    assert "no names without a perf map" in result.stderr


def test_a_stripped_program_keeps_its_functions_apart():
    run("strip", "-o", "bare", fixture("shares.c"))
    stacks, result = profile_command("./bare", 5, status=7)
    names = [name for name, _ in stacks.innermost().most_common(3)]
    assert len({*names}) == 3 and all(re.fullmatch(r"bare\+0x[0-9a-f]+", name) for name in names)
    assert "install its debug symbols" in result.stderr


@pytest.mark.parametrize("mode", [("-F", 999), ("--off-cpu",)])
def test_covtrace_in_its_own_pid_namespace(mode):
    inner = (
        COVTRACE,
        "profile",
        *mode,
        "--threads",
        "-o",
        "inner.folded",
        "--",
        fixture("waits.c"),
    )
    run("unshare", "--pid", "--fork", "--mount-proc", *inner, input="")
    assert Stacks.read("inner.folded").through("waits 2", "waits 2").through("main", "work|nap")


def test_kernel_frames_come_on_request():
    command = ("dd", "if=/dev/urandom", "of=/dev/null", "bs=1M", "count=100")
    plain, _ = profile_command(*command)
    deep, _ = profile_command(*command, options=("-F", 999, "--kernel"))
    assert not plain.through("do_syscall_64")
    assert deep.percent(".*(read|syscall_cancel)", "entry_SYSCALL_64.*", "do_syscall_64") > 80


@pytest.mark.core
def test_off_cpu_measures_waits_and_finds_a_thread_that_never_wakes(spawn, start):
    waits = start(fixture("waits.c"))
    wait_until(lambda: thread_states(waits.pid) == {"S"}, "sleep")
    profiling = Profiling(spawn, waits.pid, "--off-cpu")
    napped = int(waits.finish())
    stacks = profiling.stacks()
    naps = stacks.through("main", "nap").total()
    assert 20 * 19000 <= naps <= napped + 100
    assert stacks.through("stuck", ".*pthread_mutex_lock").total() > naps
    assert stacks.through("work").total() < naps / 4


def test_intervals_lose_nothing():
    command = ("--interval", "100ms", "-o", "a.folded", "--", fixture("shares.c"), 15)
    covtrace("profile", "-F", 999, *command, status=7)
    paths = [*Path().glob("a-*Z.folded")]
    stacks = Stacks(sum(map(Stacks.read, paths), Stacks()))
    assert len(paths) >= 5
    assert_known_shares(stacks)
    assert stacks.total() == pytest.approx(1500, rel=0.25)


def cpu_seconds(pid):
    return int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) / 1e9


def wait_for_work(pid, seconds):
    goal = cpu_seconds(pid) + seconds
    wait_until(lambda: cpu_seconds(pid) > goal, "the target's work")


def test_a_continuous_profile_holds_bounded_memory(spawn):
    program = spawn(fixture("awkward.c"), "stay", 500)
    profiling = Profiling(spawn, program.pid, "-F", 1999, "--interval", "100ms")

    def kilobytes_after(seconds):
        wait_for_work(program.pid, seconds)
        status = Path(f"/proc/{profiling.process.pid}/status").read_text()
        return int(re.search(r"RssAnon:\s+(\d+)", status)[1])

    early = kilobytes_after(1)
    # Three seconds of these stacks come to 24 MB.
    assert kilobytes_after(3) - early < 12000


def test_a_stalled_profiler_counts_what_it_drops(spawn):
    program = spawn(fixture("awkward.c"), "stay", 500)
    profiling = Profiling(spawn, program.pid, "-F", 2999)
    suspend(profiling.process.pid)
    wait_for_work(program.pid, 1)
    profiling.process.send_signal(signal.SIGCONT)
    assert re.search(r"[1-9]\d* records were dropped", profiling.stop())


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_the_target_outlives_the_profiler(spawn, start, number):
    program = start(fixture("shares.c"), 3, "wait")
    profiling = Profiling(spawn, program.pid, "-F", 999)
    program.process.stdin.write("\n")
    profiling.process.send_signal(number)
    assert profiling.process.wait() == (0 if number == signal.SIGTERM else -number)
    assert Path("attach.folded").exists() == (number == signal.SIGTERM)
    assert (program.process.wait(), program.process.stdout.read()) == (7, "done\n")


def test_a_duration_ends_the_profile_and_an_idle_target_gets_advice(start):
    program = start(fixture("shares.c"), 1, "wait")
    result = covtrace("profile", "-p", program.pid, "-d", "200ms")
    assert result.stdout.startswith("0 samples")
    assert "--off-cpu" in result.stderr


def test_a_signal_to_covtrace_reaches_a_launched_command(start):
    launch = start(COVTRACE, "profile", "-o", "a.folded", "--", fixture("shares.c"), 1, "wait")
    launch.process.terminate()
    assert launch.process.wait() == 128 + signal.SIGTERM
    assert Path("a.folded").exists()


def test_a_second_signal_leaves_a_command_that_ignores_the_first(start):
    stubborn = ("sh", "-c", "trap '' TERM; echo ready; cat")
    launch = start(COVTRACE, "profile", "-o", "a.folded", "--", *stubborn)
    launch.process.terminate()
    wait_until(Path("a.folded").exists, "the profile")
    launch.process.terminate()
    assert launch.process.wait(TIMEOUT) == 128 + signal.SIGTERM
    assert launch.ask("still here") == "still here"
    launch.process.stdin.close()


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ((), 2, "give either -p PID or a command"),
        (("-p", 2**22 + 1), 1, "there is no process"),
        (("-F", 20000, "--", "true"), 2, "too many; the most here is"),
        (("--format", "svg", "--", "true"), 2, "choose from top, folded, pprof, flamegraph"),
        (("--format", "pprof", "--interval", "1s", "--", "true"), 2, "needs a file"),
        (("--off-cpu", "-F", 9, "--", "true"), 2, "takes no -F"),
        (("-o", "missing/a.html", "--", "touch", "ran"), 1, "cannot write missing/a.html"),
        (("--ready-file", "missing/a", "--", "touch", "ran"), 1, "cannot write the ready file"),
        (("-o", "a.html", "--", "/etc/passwd"), 1, "cannot run /etc/passwd"),
    ],
)
def test_bad_input_is_named(arguments, status, message):
    assert message in covtrace("profile", *arguments, status=status).stderr
    assert not [*Path().iterdir()]


def test_a_missing_privilege_is_named():
    command = ["setpriv", "--bounding-set=-all", COVTRACE, "profile", "--", "true"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1
    assert "run covtrace with sudo" in result.stderr
