"""Kubernetes Nodes and Pods as the API server holds them, and a fleet as `top` prints it."""

import re

from nvgpu_exporter.commands.table import Screen
from nvgpu_exporter.commands.top.views.page import View, page

GPU_MEM, IDX = "aliyun.com/gpu-mem", "ALIYUN_COM_GPU_MEM_IDX"
SPREAD = "scheduler.framework.gpushare.allocation"
REGISTER, ALLOCATED = "hami.io/node-nvidia-register", "hami.io/vgpu-devices-allocated"
HOSTILE = "\x1b]0;owned\x07\x1b[2J[red]x\nforged"


def node(name, resources, ip=None, labels=None, annotations=None, spec=None, **status):
    resources = {resource: str(amount) for resource, amount in resources.items()}
    addresses = [{"type": "Hostname", "address": name}, *([{"type": "InternalIP", "address": ip}] if ip else [])]
    return {
        "metadata": {"name": name, "labels": labels or {}, "annotations": annotations or {}},
        "spec": spec or {},
        "status": {"capacity": resources, "allocatable": resources, "addresses": addresses, **status},
    }


def gpushare_node(name, gpus, each, ip=None, **more):
    return node(name, {GPU_MEM: gpus * each, "aliyun.com/gpu-count": gpus}, ip, **more)


def container(limits, name="main", **more):
    limits = {resource: str(amount) for resource, amount in limits.items()}
    return {"name": name, "image": "example.invalid/app", "resources": {"limits": limits}, **more}


def pod(name, node_name, *limits, annotations=None, phase="Running", init=()):
    """`name` is `namespace/name`, or a name in `default`. Each of `limits` is one container's."""
    namespace, _, name = name.rpartition("/")
    containers = [container(each, f"c{index}") for index, each in enumerate(limits or [{}])]
    return {
        "metadata": {"name": name, "namespace": namespace or "default", "annotations": annotations or {}},
        "spec": {"nodeName": node_name, "containers": containers, "initContainers": list(init)},
        "status": {"phase": phase},
    }


def gpushare_pod(name, node_name, index, *amounts, **more):
    return pod(name, node_name, *({GPU_MEM: amount} for amount in amounts), annotations={IDX: str(index)}, **more)


def create(kubernetes, item):
    namespace = item["metadata"].get("namespace")
    if not namespace:
        answer = kubernetes.request("POST", "/api/v1/nodes", item)
        assert answer.status == 201, answer.body
        return
    home = f"/api/v1/namespaces/{namespace}"
    kubernetes.request("POST", "/api/v1/namespaces", {"metadata": {"name": namespace}})
    kubernetes.request("POST", f"{home}/serviceaccounts", {"metadata": {"name": "default"}})
    answer = kubernetes.request("POST", f"{home}/pods", item)
    assert answer.status == 201, answer.body
    answer = kubernetes.request("PATCH", f"{home}/pods/{item['metadata']['name']}/status", {"status": item["status"]})
    assert answer.status == 200, answer.body


def printed(fleet, by="gpu", width=None, unicode=True, **view):
    lines = page(fleet, View(by, **view), Screen(width, unicode))
    return "".join("".join(text for text, _ in line) + "\n" for line in lines)


def rows(text):
    """Each line's cells."""
    return [re.split(r" {2,}", line.strip()) for line in text.splitlines()]
