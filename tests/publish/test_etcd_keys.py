import json

import pytest

from nvgpu_exporter.model import Owner, Process
from nvgpu_exporter.publish.etcd import gpu_values, host_prefix
from tests.publish.snapshots import GIB, down, gpu, snapshot


@pytest.mark.parametrize(
    ("base", "prefix"),
    [("/", "/n/"), ("/gpus/", "/gpus/n/"), ("gpus", "gpus/n/"), ("", "n/"), ("//a//b/./../c", "/a/c/n/")],
)
def test_the_base_is_joined_as_go_joins_it(base, prefix):
    assert host_prefix(base, "n") == prefix


def test_used_is_total_minus_free_and_an_idle_gpu_has_null_for_processes():
    readings = {"memory_total_bytes": 16.0 * GIB, "memory_free_bytes": 15.0 * GIB, "memory_used_bytes": 0.0}
    assert gpu_values(snapshot(gpu(3, readings=readings))) == [
        {"3/mem/free": "16106127360", "3/mem/used": "1073741824", "3/mem/total": "17179869184", "3/proc": "null"}
    ]


def test_only_compute_processes_are_listed_and_unknown_memory_is_null():
    processes = (
        Process(4242, ("compute", "graphics"), 2**20, owner=Owner(user="root")),
        Process(7, ("graphics",), 5, owner=Owner(user="gdm")),
        Process(9, ("compute",)),
    )
    assert gpu_values(snapshot(gpu(0, processes=processes)))[0]["0/proc"] == (
        '[{"pid":4242,"usedMemory":1048576,"username":"root"},{"pid":9,"usedMemory":null,"username":""}]'
    )


def test_a_user_name_stays_text():
    name = 'é"}],\n\udcff'
    (values,) = gpu_values(snapshot(gpu(0, processes=(Process(1, ("compute",), 0, owner=Owner(user=name)),))))
    assert json.loads(values["0/proc"].encode())[0]["username"] == name


def test_what_cannot_be_read_has_no_key():
    half_read = gpu(0, readings={"memory_total_bytes": 5.0}, processes=None)
    assert gpu_values(snapshot(half_read, down(1))) == [{"0/mem/total": "5"}]
