"""Problems, verdicts and events."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, IntEnum

from .raw import Owner


class Health(IntEnum):
    """How well a GPU or a node is. The metric `health_status` gives these as 0, 1 and 2."""

    OK = 0
    DEGRADED = 1
    FAILED = 2


@dataclass(frozen=True, slots=True)
class Problem:
    """One thing that is wrong with a GPU or a node, and what to do about it."""

    reason: str
    """A fixed word, such as `xid_79`."""
    action: str
    """What to do, as a fixed word such as `reset_gpu`."""
    health: Health
    detail: str
    """One sentence for a person, with the figures that tripped the rule."""
    victims: tuple[Owner, ...] = ()
    """Who was on the GPU when the problem began, or while a reading showed it."""
    since_seconds: float | None = None
    """When it began, or when it was first noticed."""
    since_is_exact: bool = False
    """False if nothing was watching just before `since_seconds`, so that the problem may be older."""
    as_of_seconds: float | None = None
    """When its evidence was last seen. If that is not in this read, `detail` says so."""


@dataclass(frozen=True, slots=True)
class NextStep:
    """One thing to do about a GPU or a node."""

    action: str
    text: str
    """A sentence for a person, with the command to run if there is one."""
    reasons: tuple[str, ...] = ()
    """The problems that it is for."""


@dataclass(frozen=True, slots=True)
class Verdict:
    """The health of a GPU or a node, with the problems that explain it."""

    health: Health
    problems: tuple[Problem, ...] = ()
    """Worst first."""
    next_steps: tuple[NextStep, ...] = ()
    """In the order to take them. At most one is a repair, since a reboot includes a reset."""
    victims: tuple[Owner, ...] = ()
    """Everyone whom the problems affected."""

    def action_for(self, problem: Problem) -> str:
        """The action of the step that is for this problem. It can be stronger than the problem's own."""
        return next((step.action for step in self.next_steps if problem.reason in step.reasons), problem.action)


@dataclass(frozen=True, slots=True)
class Availability:
    """Whether a GPU, or one of its MIG slices, can be given a new job."""

    gpu_instance: int | None
    """None for a GPU without slices."""
    state: str
    """`free`, `held`, `unusable` or `unknown`."""
    reason: str = ""
    """Why it is not free, as a fixed word such as `degraded`."""
    detail: str = ""
    """The same for a person, such as `the GPU is degraded`."""


class EventKind(str, Enum):
    """What an `Event` records."""

    PROBLEM = "problem"  # a degraded or failed problem began, or got worse
    RESOLVED = "resolved"  # it ended
    XID = "xid"
    BOOT = "boot"
    RELEASE = "release"  # the exporter let go of the driver
    DRIVER = "driver"  # the driver went down, came back, was loaded again, or changed its version
    CLEAR = "clear"  # somebody ran `nvgpu-exporter clear`
    RESET = "reset"  # the GPU was reset


@dataclass(frozen=True, slots=True)
class Event:
    """One entry in the node's history."""

    id: int
    """Greater than that of every earlier event of this node, also after a restart. Not consecutive."""
    timestamp_seconds: float
    kind: EventKind
    detail: str
    """One sentence for a person. It never names an owner."""
    uuid: str = ""
    """The GPU's. Empty for an event of the node."""
    index: int | None = None
    reason: str = ""
    """As in `Problem`; an Xid's is such as `xid_79`."""
    action: str = ""
    health: Health | None = None
    """How bad the problem or the Xid is, or was. None for the other kinds."""
    victims: tuple[Owner, ...] = ()
    """Who was on the GPU at that moment."""
    kernel_line: str = ""
    """What the kernel logged. It can name a pid and a command, so it is redacted like an owner."""
    boot_id: str = ""
    """The kernel's id of the boot in which it happened."""
    times: int = 1
    """How many Xids a burst had."""
    pci_address: str = ""
    """Of an Xid or a logged fault, as `0000:3b:00`. It alone names an NVSwitch, or a GPU that was never listed."""


@dataclass(frozen=True, slots=True)
class XidCount:
    """How often a GPU has had one Xid, and when it last did."""

    code: int
    count: int
    last_timestamp_seconds: float
