"""`.venv/bin/python -m benchmarks.storm`. Exits with status 1 if a promise was broken."""

import argparse
import contextlib
import io
import sys

from benchmarks.storm.run import Storm, summary

parser = argparse.ArgumentParser(description="A seeded storm of faults against the real server.")
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--minutes", type=float, default=12)
options = parser.parse_args()

storm = Storm(options.seed, timeout_seconds=2, slack_seconds=0, inject_every=25, longest_waves=100, real_kafka=True)
with contextlib.redirect_stdout(io.StringIO()):  # the servers' logs
    outcome = storm.run(rounds=5, seconds=options.minutes * 60)
print(summary(outcome))
problems = outcome.problems()
print(*problems, sep="\n")
sys.exit(bool(problems))
