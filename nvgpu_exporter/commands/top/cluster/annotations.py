"""The annotations of gpushare and HAMi. They can hold any text, so each parser may raise ValueError."""

from __future__ import annotations

import json
from collections import Counter
from typing import Any, NamedTuple

GPUSHARE_INDEX = "ALIYUN_COM_GPU_MEM_IDX"
GPUSHARE_SPREAD = "scheduler.framework.gpushare.allocation"
HAMI_NODE = "hami.io/node-nvidia-register"
HAMI_POD = "hami.io/vgpu-devices-allocated"
MAX_GPUS = 128
_MAX_DIGITS = 12


class HamiDevice(NamedTuple):
    """A GPU as HAMi registers it on a Node."""

    uuid: str
    index: int  # type: ignore[assignment]  # hides tuple.index, which nobody needs here
    mib: int
    shares: int
    healthy: bool


def _whole(value: object) -> int:
    text = str(value).strip() if type(value) in (int, str) else ""
    if not (text.isascii() and text.isdigit() and len(text) <= _MAX_DIGITS):
        raise ValueError(f"{value!r:.40} is not a whole number")
    return int(text)


def _json(text: str, outer: type, inner: type) -> Any:
    try:
        data = json.loads(text)
    except (ValueError, RecursionError):
        raise ValueError("it is not JSON") from None
    items = data.values() if isinstance(data, dict) else data
    if not isinstance(data, outer) or not all(isinstance(item, inner) for item in items):
        raise ValueError("its JSON has the wrong shape")
    return data


def gpushare_index(text: str) -> int | None:
    """None where the scheduler has chosen no GPU yet."""
    return None if text.strip() in ("", "-1") else _whole(text)


def gpushare_spread(text: str) -> dict[int, int]:
    """Amounts by GPU, from `{"<container>": {"<GPU>": amount}}`."""
    amounts: Counter[int] = Counter()
    for container in _json(text.strip() or "{}", dict, dict).values():
        for index, amount in container.items():
            amounts[_whole(index)] += _whole(amount)
    return dict(amounts)


def hami_devices(text: str) -> list[HamiDevice]:
    """A node's GPUs: JSON from HAMi 2.8 on, and `uuid,shares,MiB,cores,model,numa,healthy[,index[,mode]]:` before."""
    if text.lstrip().startswith("["):
        rows = [(row.get("id"), row.get("index", 0), row.get("devmem", 0), row.get("count", 0), row.get("health"))
                for row in _json(text, list, dict)]  # fmt: skip
    else:
        rows = []
        for order, fields in enumerate(part.split(",") for part in text.strip().split(":") if part):
            if len(fields) < 7:
                raise ValueError(f"a GPU has {len(fields)} fields, not 7 or more")
            index = fields[7] if len(fields) > 7 else order
            rows.append((fields[0], index, fields[2], fields[1], fields[6] == "true"))
    if not all(uuid and isinstance(uuid, str) for uuid, *_ in rows):
        raise ValueError("a GPU has no id")
    devices = [
        HamiDevice(uuid, _whole(index), _whole(mib), _whole(shares), healthy is True)
        for uuid, index, mib, shares, healthy in rows
    ]
    if len({device.index for device in devices}) < len(devices):  # JSON leaves out an index that was never set
        devices = [device._replace(index=index) for index, device in enumerate(devices)]
    if any(device.index >= MAX_GPUS for device in devices):
        raise ValueError(f"it numbers more than {MAX_GPUS} GPUs")
    return devices


def hami_containers(text: str) -> list[dict[str, int]]:
    """For each container, MiB by GPU uuid, from `uuid,NVIDIA,MiB,cores:` per GPU and `;` per container."""
    containers = []
    for part in text.strip().removesuffix(";").split(";"):
        amounts: dict[str, int] = {}
        for fields in (device.split(",") for device in part.split(":") if device):
            if len(fields) < 4:
                raise ValueError(f"a GPU has {len(fields)} fields, not 4")
            if uuid := fields[0].partition("[")[0]:  # a MIG slot follows in brackets
                amounts[uuid] = amounts.get(uuid, 0) + _whole(fields[2])
        containers.append(amounts)
    return containers
