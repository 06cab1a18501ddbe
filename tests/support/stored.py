"""Reads a recording's own tables, by docs/format.md alone, for what no report shows."""

import io
import sqlite3
import zlib
from contextlib import closing


class Blob(io.BytesIO):
    def number(self):
        value = shift = 0
        while (byte := self.read(1)[0]) & 0x80:
            value, shift = value | (byte & 0x7F) << shift, shift + 7
        return value | byte << shift

    def change(self):
        number = self.number()
        return -(number + 1) // 2 if number & 1 else number // 2

    def string(self):
        return self.read(self.number())

    def each(self, *fields):
        return [[field() for field in fields] for _ in range(self.number())]


def unpack(data):
    packed = Blob(data)
    packed.number()
    return Blob(zlib.decompress(packed.read()))


def point_counts(recording="covtrace.db"):
    """(address, size, count) for each point of the first module; None for a lower bound."""
    query = "SELECT layout, counts FROM modules JOIN results ON module = id WHERE id = 0"
    with closing(sqlite3.connect(recording)) as database:
        layout, counts = map(unpack, database.execute(query).fetchone())
    layout.each(layout.string, layout.string)
    layout.each(layout.string, layout.string, layout.number, layout.number)
    layout.each(layout.number, layout.number)
    assert layout.number() == len(numbers := counts.each(counts.number))
    points, end = [], 0
    for [number] in numbers:
        head = layout.number()
        start = end + (layout.change() if head & 4 else 0)
        for _ in range(1 + (head >> 1 & 1) + (head & 1)):
            layout.number()
        end = start + (head >> 3)
        points.append((start, head >> 3, None if number & 1 else number >> 1))
    return points
