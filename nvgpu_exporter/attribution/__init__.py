"""Who uses each GPU: `HostOwners` finds the owners, `account` bills them, and `redact` limits what is shown."""

from .accounting import AccountingState, Ledger, account
from .accounts import AccountingLimits
from .facts import OwnerFacts, OwnerSource
from .host import HostOwners
from .redaction import redact, redact_owner

expose = redact  # its released name

__all__ = [
    "AccountingLimits",
    "AccountingState",
    "HostOwners",
    "Ledger",
    "OwnerFacts",
    "OwnerSource",
    "account",
    "expose",
    "redact",
    "redact_owner",
]
