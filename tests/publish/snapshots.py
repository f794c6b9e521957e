"""Small snapshots, for tests that choose each round's state."""

from nvgpu_exporter.model import Driver, DriverState, Gpu, Snapshot, Status

GIB = 2**30
NOW = 1_700_000_000


def gpu(index, uuid=None, free_gib=10, **fields):
    readings = {"memory_total_bytes": 16.0 * GIB, "memory_free_bytes": float(free_gib * GIB)}
    return Gpu(uuid or f"GPU-{index}", index, name="Tesla T4", **{"readings": readings, "processes": (), **fields})


def down(index, uuid=None, status=Status.LOST):
    return gpu(index, uuid, status=status, readings={}, processes=None)


def snapshot(*gpus, driver=DriverState.UP, at=NOW + 0.9):
    return Snapshot("node", "nvml", at, 0.01, Driver(driver), gpus)
