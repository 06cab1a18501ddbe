"""What a real API server will not do on request: expire a watch, or talk nonsense."""

import json
import queue
from pathlib import Path

import pytest
from support.agents import Agent, StandIn, eventually

pytestmark = pytest.mark.root


def pod(name, version, **status):
    metadata = {
        "name": name,
        "namespace": "default",
        "uid": name,
        "resourceVersion": version,
        "annotations": {"covtrace/record": "true"},
    }
    return {
        "metadata": metadata,
        "spec": {"containers": [{"name": "app", "image": "shop"}]},
        "status": {"containerStatuses": [{"name": "app", **status}]},
    }


def listing(version, *pods):
    return {"kind": "PodList", "metadata": {"resourceVersion": version}, "items": pods}


def test_a_watch_goes_on_from_its_version_or_lists_again(spawn):
    answers = queue.Queue()

    def answer(*values):
        answers.put((200, "".join(f"{json.dumps(value)}\n" for value in values).encode()))

    def await_request(number):
        eventually(lambda: len(server.requests) > number, "a request")
        return server.requests[number]

    def pods():
        return {row["pod"] for row in agent.targets()}

    Path("account").write_text("the-first-account-token")
    with StandIn(lambda request: answers.get()) as server:
        options = ["--node=node1", f"--api={server.url}", "--api-token-file=account"]
        agent = Agent(spawn, *options, wait=False)
        assert await_request(0).path == "/api/v1/pods?fieldSelector=spec.nodeName%3Dnode1"
        assert not agent.is_ready()
        answer(listing("5", pod("one", "4"), pod("two", "5")))
        assert "resourceVersion=5&" in await_request(1).path
        eventually(agent.is_ready, "readiness")

        Path("account").write_text("the-second-account-token")
        assert not agent.gaps()
        times = {"startedAt": "2020-01-01T00:00:00Z", "finishedAt": "2020-01-01T00:00:05Z"}
        run = {"terminated": {"containerID": "containerd://1", **times}}
        answer(
            {"type": "MODIFIED", "object": pod("two", "6", restartCount=2)},
            {"type": "DELETED", "object": pod("one", "6", state=run)},
            {"type": "ADDED", "object": pod("three", "7")},
            {"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": "9"}}},
        )
        resumed = await_request(2)
        assert "resourceVersion=9&" in resumed.path and pods() == {"two", "three"}
        assert resumed.headers["Authorization"] == "Bearer the-second-account-token"
        assert agent.gaps(workload="two") == {"container app ended before it was armed"}
        (page,) = (p for p in json.loads(agent.get("/gaps"))["pages"] if p.get("workload") == "one")
        assert [*page["gaps"].values()] == [[[1577836800 * 10**9, 1577836806 * 10**9]]]

        answer({"type": "ERROR", "object": {"code": 410, "message": "too old"}})
        assert "watch" not in await_request(3).path and not agent.metric("api_failures_total")
        answers.put((200, b"<html>"))
        eventually(lambda: "not a list of pods" in agent.log(), "the complaint")
        assert pods() == {"two", "three"} and agent.is_ready()
        answer(listing("20", pod("three", "7")))
        eventually(lambda: pods() == {"three"}, "the new list")
        assert "the API server did not tell the agent of new pods" in agent.gaps()
        agent.stop()
        answer()
