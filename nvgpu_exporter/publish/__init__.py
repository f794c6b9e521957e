"""Sends snapshots to schedulers that do not read Prometheus. Imported only when a publisher is on."""
