"""A made-up node whose reads go through the real tracker into real books, with clocks that the test moves."""

from dataclasses import replace

from nvgpu_exporter.books.database import Writer
from nvgpu_exporter.books.entries import Batch, Entries
from nvgpu_exporter.books.questions import answer
from nvgpu_exporter.health.problems import Now
from nvgpu_exporter.model import Owner
from tests.state.node import Node

START = 1_800_000_000
"""A full hour."""
HOUR = 3600
ADA, BOB = Owner("ada", "train", slurm_job="7"), Owner("bob", "python")
READINGS = {"memory_used_bytes": 2**30, "power_watts": 300, "temperature_celsius": 60}


class Lab(Node):
    """GPUs `a` and `b`. Whoever is in `owners` keeps theirs fully busy."""

    def __init__(self, path=None, labels=Owner._fields, **limits):
        super().__init__("ab")
        self.faults = {name: dict(READINGS) for name in "ab"}
        self.labels, self.batches = labels, 0
        self.writer, self.entries = Writer(path, labels, **limits), Entries(labels, 600, 150)

    def snapshot(self, seconds=15):
        """Reads after this long."""
        self.wait(seconds - 15)
        return replace(self.read(), timestamp_seconds=self.now.unix_seconds, duration_seconds=0.0), self.now.at

    def run(self, seconds, step=60):
        """Reads at each step, writes, and tidies. With 0 seconds, it reads once, now."""
        batch = Batch()
        for pause in [step] * (seconds // step) or [0]:
            self.entries.enter(*self.snapshot(pause), batch)
        self.batches += 1
        self.writer.write(batch, self.batches)
        self.writer.tidy([event.id for event in self.state.events])

    def restart(self, text=None):
        super().restart(text)
        self.entries = Entries(self.labels, 600, 150)

    def set_clock(self, seconds):
        """From START."""
        self.now = Now(self.now.at, START + seconds)

    def ask(self, topic, since=0, until=10**9, labels=Owner._fields, **given):
        """The times are from START."""
        given |= {"since": START + since, "until": START + until}
        return answer(self.writer.connection, topic, {key: str(value) for key, value in given.items()}, labels)

    def hours(self, since=0, until=10**9, by="user", **more):
        rows = self.ask("usage", since, until, by=by, **more)["rows"]
        return {row["labels"][by]: round(row["gpu_hours"], 6) for row in rows}

    def count(self, table):
        return self.writer.connection.execute(f"SELECT count(*) FROM {table}").fetchone()[0]
