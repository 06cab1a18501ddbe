"""The gaps of a recording, and whether they cover a time that a test knows of."""

import json
import time

from support.commands import covtrace


def read_gaps(recording="covtrace.db"):
    return json.loads(covtrace("report", recording, "--format=json").stdout)["gaps"]


class Period:
    """The time that a `with` block takes, in the whole milliseconds of the JSON report."""

    def __enter__(self):
        self.began = time.time_ns() // 10**6
        return self

    def __exit__(self, *failure):
        self.ended = time.time_ns() // 10**6

    def causes(self, recording="covtrace.db"):
        """Of the gaps that cover all of it."""
        gaps = read_gaps(recording)
        return {g["cause"] for g in gaps if g["began"] <= self.began and self.ended <= g["ended"]}
