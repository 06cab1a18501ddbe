""".NET where it is deployed: under load, in a container, as another user, and in profiles."""

import os
import shutil
import signal
from pathlib import Path

import pytest
from support.agents import Agent, PodContainer, eventually
from support.commands import covtrace, wait_until
from support.coverage import check_lines, read_coverage
from support.managed import (
    DOTNET,
    DOTNET_ROOT,
    build_dotnet,
    copy_here,
    function_states,
    make_self_contained_image,
    needs_dotnet,
)
from support.programs import COVTRACE
from support.shop import ROUTES, Shop, requests_per_second
from support.targets import children_of, status_of

pytestmark = [pytest.mark.root, needs_dotnet]
WORKER = "managed/Worker.cs"
PROFILE = ["profile", "-F", "499", "--format", "folded", "-o", "stacks"]


def test_a_service_under_load_is_recorded_exactly_and_twice(spawn, start, attach):
    shop = Shop(start)
    answers = {scenario: shop.get(scenario) for scenario in ROUTES}
    requests_per_second(shop.load(spawn, "cart", 2))
    load = shop.load(spawn, "cart", 120)
    for extra in (["search", "health"], ["bulk", "missing", "refund"]):
        recording = attach(shop.pid)
        for scenario in ["cart", *extra]:
            assert shop.get(scenario) == answers[scenario]
        recording.stop()
        coverage = read_coverage()
        check_lines("managed/Service.cs", {"cart", *extra}, coverage)
        handlers = {name.split("(")[0]: hit for name, hit in coverage.functions.items()}
        assert handlers["Shop.Service::Search"] and handlers["Shop.Service::Cart"]
        assert handlers.get("Shop.Service::Refund", False) == ("refund" in extra)
        assert handlers.get("Shop.Service::Health") in (None, "health" in extra)
    load.send_signal(signal.SIGINT)
    assert requests_per_second(load) > 0


def test_a_container_with_its_own_user_pids_network_and_files(start, attach, open_folder):
    """Its assemblies and temporary folder exist only in its own mount namespace."""
    program = build_dotnet("Worker")
    script = f"""
        mount -t tmpfs tmpfs inside && mkdir inside/dotnet inside/tmp && chmod 1777 inside/tmp
        mount --rbind {DOTNET_ROOT.parent} inside/dotnet && cp {program.parent}/Worker.* inside
        export TMPDIR=$PWD/inside/tmp
        exec setpriv --reuid 65534 --regid 65534 --clear-groups \\
            inside/dotnet/dotnet/dotnet inside/Worker.dll
    """
    os.mkdir("inside")
    unshare = ["unshare", "--pid", "--net", "--fork", "--kill-child", "--mount-proc"]
    container = start(*unshare, "sh", "-ec", script)
    (pid,) = children_of(container.pid)
    for scenario in ("first", "second"):
        recording = attach(pid)
        container.ask(scenario)
        recording.stop()
        check_lines(WORKER, scenario)
    assert not list(Path(f"/proc/{pid}/root{open_folder}/inside/tmp").glob("covtrace*"))


def test_the_kubernetes_agent_records_a_self_contained_program(spawn):
    agent = Agent(spawn, "--workload=shop", "--container=app", "--set=modules=Worker.dll")
    make_self_contained_image("app", build_dotnet("Worker"))
    application = PodContainer(agent, "app", None)
    eventually(lambda: agent.metric("processes") == 1, "the process to be armed")
    application.ask("first")
    agent.fetch("app")
    check_lines(WORKER, "first")
    agent.stop()
    assert application.ask("second") == "second"


def test_a_replaced_assembly_is_planned_as_it_was_loaded(start, attach):
    target = start(DOTNET, copy_here(build_dotnet("Worker", "embedded")))
    os.unlink("Worker.dll")
    shutil.copy(build_dotnet("Plugin"), "Worker.dll")
    recording = attach(target.pid)
    target.ask("first")
    recording.stop()
    check_lines(WORKER, "first")


def test_a_replaced_assembly_that_is_left_out_is_known_as_it_was_loaded(start, attach):
    target = start(DOTNET, build_dotnet("Worker"))
    target.ask(f"load {copy_here(build_dotnet('Plugin'))}")
    os.unlink("Plugin.dll")
    shutil.copy(build_dotnet("Plugin", "debug"), "Plugin.dll")
    attach(target.pid, "--module", "Worker.dll", "-o", "narrow.db").stop()
    covtrace("--", DOTNET, build_dotnet("Worker"), input=f"load {build_dotnet('Plugin')}\n")
    assert function_states("Plugin.cs")["Plugin.Leave()"] == "not_hit"
    covtrace("merge", "-o", "merged.db", "narrow.db", "covtrace.db")
    assert function_states("Plugin.cs", "merged.db")["Plugin.Leave()"] == "unobserved"


def test_a_child_that_starts_later_is_armed_and_what_it_missed_is_unobserved(spawn, start, attach):
    worker = f"{DOTNET} {build_dotnet('Worker')}"
    script = f"sleep 300 | {worker} & read line; {worker}"
    family = start("sh", "-c", script)
    recording = attach(family.pid, "--module", "Worker.dll")
    assert family.ask("go") == "ready"
    wait_until(lambda: status_of(family.pid)["processes"] == "2", "the child to be armed")
    family.ask("first")
    recording.stop()
    coverage = read_coverage()
    assert coverage.functions["Fixture.Worker::First()"]
    was_in_time = coverage.functions.get("Fixture.Worker::Main()")
    assert was_in_time or all(coverage.functions.values())


def record_a_brief_child(start, attach, settings=""):
    """The states of the functions, by title, once a child has run First and exited."""
    worker = f"{DOTNET} {build_dotnet('Worker')}"
    child = f"echo first | {settings} {worker} >/dev/null"
    family = start("sh", "-c", f"sleep 300 | {worker} & read line; {child}; echo gone; read line")
    recording = attach(family.pid, "--module", "Worker.dll")
    assert family.ask("go") == "gone"
    recording.stop()
    return function_states(WORKER)


def test_what_a_brief_child_ran_is_never_called_not_hit(start, attach):
    """Whether the attach comes before its assembly, after it, or after its exit."""
    states = record_a_brief_child(start, attach)
    for name in ("Main()", "Obey(string[])", "First()"):
        assert states[f"Fixture.Worker.{name}"] in ("hit", "unobserved")


def test_a_child_that_cannot_be_attached_to_leaves_all_unobserved(start, attach):
    states = record_a_brief_child(start, attach, "DOTNET_EnableDiagnostics=0")
    assert set(states.values()) == {"unobserved"}
    assert "the code is unobserved" in covtrace("report", "--format", "lcov", status=1).stderr


@pytest.mark.parametrize("setting", ["DOTNET_EnableDiagnostics=0", "CORECLR_PROFILER_PATH_64=none"])
def test_a_launched_child_that_keeps_the_agent_out_leaves_nothing_not_hit(start, setting):
    worker = f"{DOTNET} {build_dotnet('Worker')}"
    script = f"echo first | {worker} >/dev/null; {setting} {worker}; true"
    launch = start(COVTRACE, "--module", "Worker.dll", "--", "sh", "-c", script)
    launch.ask("second")
    covtrace("ctl", "-p", *children_of(launch.pid), "snapshot", "-o", "early.db")
    launch.finish()
    for recording in ("early.db", "covtrace.db"):
        states = function_states(WORKER, recording)
        assert states["Fixture.Worker.First()"] == "hit"
        assert set(states.values()) == {"hit", "unobserved"}


def test_a_launch_attaches_to_a_child_that_lacks_its_environment(start):
    command = ["env", "--ignore-environment", DOTNET, build_dotnet("Worker")]
    launch = start(COVTRACE, "--module", "Worker.dll", "--", *command)
    (pid,) = children_of(launch.pid)
    wait_until(lambda: status_of(pid)["processes"] == "1", "the child to be armed")
    launch.ask("first")
    launch.finish()
    assert read_coverage().functions["Fixture.Worker::First()"]


def test_the_target_survives_kill_9_of_a_profile(spawn, start):
    target = start(DOTNET, build_dotnet("Worker"))
    profile = spawn(COVTRACE, *PROFILE, "--ready-file", "ready", "-p", target.pid)
    wait_until(Path("ready").exists, "the profile to begin")
    target.ask("burn")
    profile.kill()
    profile.wait()
    assert target.ask("compile") == "3"
    target.finish()


def check_profile(path="stacks"):
    stacks = Path(path).read_text().splitlines()
    burning = [stack for stack in stacks if "Fixture.Worker.Burn" in stack]
    assert any("coreclr_execute_assembly" in stack for stack in burning), stacks
    assert any("Fixture.Worker.Sort;" in stack and "SortHelper" in stack for stack in burning)
    return burning


def test_a_launched_profile_has_managed_and_native_frames():
    covtrace(*PROFILE, "--", DOTNET, build_dotnet("Worker"), input="burn\n")
    check_profile()


def test_an_attached_profile_names_ready_to_run_methods(spawn, start):
    # Without tiers, the framework's precompiled code is never replaced.
    environment = {**os.environ, "DOTNET_TieredCompilation": "0"}
    target = start(DOTNET, build_dotnet("Worker"), env=environment)
    profile = spawn(COVTRACE, *PROFILE, "--ready-file", "ready", "-p", target.pid)
    wait_until(Path("ready").exists, "the profile to begin")
    target.ask("burn")
    profile.send_signal(signal.SIGINT)
    assert profile.wait() == 0
    assert any("System.String.Replace" in stack for stack in check_profile())
    assert target.ask("first") == "first"
