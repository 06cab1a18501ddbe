"""A client of an agent's HTTP server."""

import http.client
import json
import re
import time

from support.commands import TIMEOUT


def eventually(condition, what):
    """As wait_until, for conditions that cost too much to be asked all the time."""
    deadline = time.monotonic() + TIMEOUT
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.2)
    return result


def http_get(host, port, path, headers=(), method="GET"):
    """Returns the status and the body; the status is None if nothing listens."""
    connection = http.client.HTTPConnection(host, port, timeout=TIMEOUT)
    try:
        connection.request(method, path, headers=dict(headers))
        response = connection.getresponse()
        return response.status, response.read()
    except ConnectionRefusedError:
        return None, b""
    finally:
        connection.close()


class AgentClient:
    def __init__(self, host, port, token):
        self.host, self.port, self.token = host, port, token

    def request(self, path, token=None, method="GET"):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        return http_get(self.host, self.port, path, headers, method)

    def get(self, path):
        status, body = self.request(path, self.token)
        assert status == 200, (status, body)
        return body

    def is_ready(self):
        return self.request("/readyz")[0] == 200

    def targets(self, state=None):
        return [row for row in json.loads(self.get("/targets")) if state in (None, row["state"])]

    def recordings(self):
        return json.loads(self.get("/recordings"))

    def metric(self, name, *labels):
        """The sum of the series that have all the labels, such as 'state="hit"'."""
        rows = re.findall(rf"^covtrace_{name}({{.*}})? (\S+)$", self.get("/metrics").decode(), re.M)
        return sum(float(value) for own, value in rows if all(label in own for label in labels))
