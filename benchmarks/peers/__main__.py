"""Runs nvgpu-exporter beside its peers, and prints the tables of docs/performance.md."""

import argparse
import re
import shutil
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from nvgpu_exporter.runtime.errors import UserError
from tests.support import stub

from . import beside, exporters, machines, measures, memory, report, storage
from .exporters import NVITOP, OUR_EXPORTER, PLAIN_EXPORTER, ROOT, BenchmarkError
from .network import isolate_network
from .targets import Results

_PAGE = ROOT / "docs" / "performance.md"
_NEVER_SECONDS = 86400


class Plan(NamedTuple):
    machines: tuple[machines.Machine, ...]
    growing: tuple[machines.Machine, ...]
    rounds: int
    seconds_per_machine: float
    pauses: int
    pause_seconds: float
    stored_scrapes: int


_FULL = Plan(machines.FULL, machines.GROWING, 100, 20, 4, measures.INTERVAL_SECONDS, 240)
_QUICK = Plan(machines.QUICK, (), 5, 5, 1, 1, 0)


def _arguments():
    parser = argparse.ArgumentParser(prog="benchmarks/run", description=__doc__)
    parser.add_argument("--quick", action="store_true", help="only a few scrapes: rough figures in seconds")
    run = parser.add_mutually_exclusive_group()
    run.add_argument("--real", action="store_true", help="read this machine's NVIDIA driver in place of the stub")
    run.add_argument(
        "--beside", nargs="?", const=beside.RELEASE, metavar="COMMIT", help="compare with an earlier commit"
    )
    run.add_argument(
        "--memory", nargs="?", const=20_000, type=int, metavar="SCRAPES", help="see whether memory levels off"
    )
    parser.add_argument("--recording", type=Path, metavar="FILE", help="take the stub's call times from a recording")
    parser.add_argument("--without-nvitop", action="store_true", help="needs neither PyPI nor a network namespace")
    parser.add_argument("--write", action="store_true", help="also put the tables into docs/performance.md")
    return parser.parse_args()


def _nvitop_python():
    python = exporters.install_nvitop()
    try:
        isolate_network()
    except OSError as error:
        raise BenchmarkError(
            f"no network namespace for {NVITOP} ({error}); run as root, or pass --without-nvitop"
        ) from None
    return python


def _progress(text):
    print(f"measuring: {text}", file=sys.stderr)


def _run(plan, usual, nvitop_python, folder, times):
    # Here nvitop-exporter polls once, or its polls would disturb the others. `measure_intervals` counts them.
    in_turns, side_by_side = [OUR_EXPORTER, PLAIN_EXPORTER], [OUR_EXPORTER, PLAIN_EXPORTER]
    if nvitop_python:
        in_turns.append(exporters.nvitop(nvitop_python, _NEVER_SECONDS))
        side_by_side.append(exporters.nvitop(nvitop_python, 1))
        if plan.pause_seconds == measures.INTERVAL_SECONDS:
            side_by_side.append(exporters.nvitop(nvitop_python, plan.pause_seconds, f"{NVITOP} --interval 15"))
    scrapes = {}
    for machine in plan.machines:
        _progress(machine)
        with machines.simulating(machine, folder, times) as environment:
            figures = measures.measure_scrapes(
                [(each, environment) for each in in_turns], plan.rounds, plan.seconds_per_machine
            )
        scrapes[machine] = {each.name: figure for each, figure in zip(in_turns, figures, strict=True)}
    _progress("cost between scrapes")
    with machines.simulating(usual, folder, times) as environment:
        interval_costs = measures.measure_intervals(side_by_side, environment, folder, plan.pauses, plan.pause_seconds)
    return Results(scrapes, usual, interval_costs, _bytes_per_sample(plan, folder), _growth(plan, folder, times))


def _growth(plan, folder, times):
    if not plan.growing:
        return {}
    _progress("growth")
    with ExitStack() as stack:
        entries = [
            (OUR_EXPORTER, stack.enter_context(machines.simulating(each, folder, times))) for each in plan.growing
        ]
        return dict(
            zip(plan.growing, measures.measure_scrapes(entries, plan.rounds, plan.seconds_per_machine), strict=True)
        )


def _bytes_per_sample(plan, folder):
    if not plan.stored_scrapes:
        return None
    if not (promtool := shutil.which("promtool")):
        print("promtool is not installed, so Prometheus is not sized", file=sys.stderr)
        return None
    _progress("bytes a sample")
    with machines.simulating(machines.FEW_PROCESSES, folder) as environment:
        return storage.bytes_per_sample(promtool, environment, folder, plan.stored_scrapes)


def _peers(arguments, folder, times):
    plan, usual = _QUICK if arguments.quick else _FULL, machines.NODE.slow()
    if arguments.real:
        plan, usual = plan._replace(machines=(machines.REAL,), growing=(), stored_scrapes=0), machines.REAL
    results = _run(plan, usual, None if arguments.without_nvitop else _nvitop_python(), folder, times)
    print(report.targets(results), end="\n\n")
    return report.markdown(results)


def _beside(arguments, folder, times):
    intervals, seconds, rounds = (2, 0.2, 3) if arguments.quick else (7, measures.INTERVAL_SECONDS, 100)
    rows = beside.compare(arguments.beside, folder, times, intervals=intervals, interval_seconds=seconds, rounds=rounds)
    return report.beside(arguments.beside, rows)


def main():
    arguments = _arguments()
    times = machines.recorded_microseconds(arguments.recording) if arguments.recording else None
    with tempfile.TemporaryDirectory(prefix="nvgpu-benchmark-") as folder:
        if not arguments.real:
            stub.build(folder)
        if arguments.beside:
            mark, tables = "beside", _beside(arguments, Path(folder), times)
        elif arguments.memory:
            mark, tables = "memory", report.memory(memory.measure(Path(folder), arguments.memory))
        else:
            mark, tables = "results", _peers(arguments, Path(folder), times)
    stub_text = (
        f"**a stub library, not on a GPU**{f', with the call times of {arguments.recording.name}' if times else ''}"
    )
    print(tables := f"{report.setting('the NVIDIA driver' if arguments.real else stub_text)}\n\n{tables}")
    if arguments.write:
        between_marks = re.compile(rf"(?<=<!-- {mark} -->\n).*(?=<!-- end of {mark} -->)", re.DOTALL)
        _PAGE.write_text(between_marks.sub(lambda _: f"{tables}\n", _PAGE.read_text()))


if __name__ == "__main__":
    try:
        main()
    except (BenchmarkError, UserError) as failure:
        sys.exit(f"benchmarks/run: {failure}")
