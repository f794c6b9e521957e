"""Findings about PCIe, NVLink and the NVLink fabric."""

from __future__ import annotations

from .rule import UNKNOWN, Finding, RuleInput, is_busy

_FABRIC_COMPLETE = 3


def narrow_link(given: RuleInput) -> Finding:
    width, widest = given.gpu.readings.get("pcie_link_width"), given.past.widest_pcie_link
    if width is None or width >= max(widest, given.limits.pcie_width):
        return None
    if not (busy := is_busy(given.gpu)):
        return UNKNOWN if busy is None else None
    expected = f"it has been x{widest:g}" if width < widest else f"it should be x{given.limits.pcie_width}"
    return f"The PCIe link is x{width:g} under load; {expected}."


def nvlink_down(given: RuleInput) -> Finding:
    gpu = given.gpu
    up = gpu.readings.get("nvlink_links_up")
    if up is None or gpu.readings.get("mig_mode_enabled"):  # MIG switches NVLink off
        return None
    if "mig_mode_enabled" in gpu.failed_readings + gpu.skipped_readings:
        return UNKNOWN
    if up < given.past.most_nvlinks_up:
        return f"{up:g} NVLinks are up; {given.past.most_nvlinks_up:g} have been."
    peers = [other for other in given.all_gpus if other.name == gpu.name and other.uuid != gpu.uuid]
    # Bridges join some GPUs and not others, but a switch fabric or a baseboard wires every GPU alike.
    if gpu.readings.get("fabric_ready"):
        peers = [peer for peer in peers if peer.readings.get("fabric_ready")]
    elif not _is_on_a_baseboard(gpu.name):
        return None
    if up < (most := max((peer.readings.get("nvlink_links_up", 0) for peer in peers), default=0)):
        return f"{up:g} NVLinks are up; another GPU of the same model has {most:g}."
    return None


def _is_on_a_baseboard(name: str) -> bool:
    return any(word in name for word in ("SXM", "HBM3", "B200", "B300")) or name.endswith(("H200", "H20", "H800"))


def fabric_not_ready(given: RuleInput) -> Finding:
    readings = given.gpu.readings
    if readings.get("fabric_ready") != 0:
        return None
    if readings.get("fabric_state") == _FABRIC_COMPLETE:
        return "Registration with the NVLink fabric failed."
    return "The GPU is not registered with the NVLink fabric."


def fabric_wait_seconds(given: RuleInput) -> float:
    """Only a first registration that is still under way gets time."""
    has_ended = given.past.fabric_was_ready or given.gpu.readings.get("fabric_state") == _FABRIC_COMPLETE
    return 0.0 if has_ended else given.limits.fabric_seconds
