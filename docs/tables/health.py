"""The tables of docs/reference/problems.md."""

from itertools import groupby

from nvgpu_exporter.health.actions import ACTIONS, advice
from nvgpu_exporter.health.rules import RULES
from nvgpu_exporter.health.xids import XID_CLASSES, XIDS
from nvgpu_exporter.sim.faults import FAULTS


def _action(name):
    return f"[`{name}`](../alerts.md#{name})" if name else "none"


def _ranges(codes):
    runs = ([code for _, code in run] for _, run in groupby(enumerate(codes), lambda pair: pair[1] - pair[0]))
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def _from_reference(text):
    """A rule links to pages as from docs/, and its table is one folder further down."""
    return text.replace("](", "](../")


def rules(table):
    rows = (
        (f"`{r.reason}`", r.health.name.lower(), _action(r.action), *map(_from_reference, (r.when, r.source, r.clears)))
        for r in RULES
    )
    return table(("reason", "verdict", "action", "when", "source", "cleared when"), rows)


def actions(table):
    return table(("action", "next step"), ((_action(name), advice(name)) for name in ACTIONS))


def xid_classes(table):
    rows = ((f"`{name}`", c.health.name.lower(), _action(c.action), c.description) for name, c in XID_CLASSES.items())
    return table(("class", "verdict", "action", "meaning"), rows)


def xids(table):
    rows = (
        (_ranges([code for code in XIDS if XIDS[code] == xid]), xid.meaning, f"`{xid.class_name}`")
        for xid in dict.fromkeys(XIDS.values())
    )
    return table(("Xid", "meaning", "class"), rows)


def faults(table):
    rows = [(f"`{name}`", fault.description, f"{fault.delay_seconds:g}s") for name, fault in FAULTS.items()]
    return table(("name", "what happens", "default delay"), [*rows, ("`xid79`", "that Xid; any code works", "0s")])
