"""Who uses each GPU: `HostOwners` finds the owners, the `Ledger` bills them, and `expose` limits what is shown."""

from .exposure import expose
from .facts import OwnerFacts, OwnerSource
from .host import HostOwners
from .ledger import Ledger

__all__ = ["HostOwners", "Ledger", "OwnerFacts", "OwnerSource", "expose"]
