from contextlib import suppress

import msgpack
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nvgpu_exporter.commands.nomad.options import PluginOptions, read_options
from nvgpu_exporter.runtime.errors import UserError


@pytest.mark.parametrize("packed", [b"", msgpack.packb({}), msgpack.packb({"enabled": None, "ignored_gpu_ids": None})])
def test_the_defaults_are_hashicorps(packed):
    assert read_options(packed) == PluginOptions(True, frozenset(), 60)


def test_options_are_read():
    packed = msgpack.packb({"enabled": False, "ignored_gpu_ids": ["GPU-a ", "MIG-b"], "fingerprint_period": "1m30s"})
    assert read_options(packed) == PluginOptions(False, frozenset({"GPU-a", "MIG-b"}), 90)


def test_an_index_in_place_of_a_uuid_is_pointed_out(caplog):
    read_options(msgpack.packb({"ignored_gpu_ids": ["0", "GPU-a", "MIG-b"]}))
    assert [line.partition(";")[0] for line in caplog.messages] == ["ignored_gpu_ids: '0' is not a UUID"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fingerprint_period": "0s"}, "fingerprint_period must be more than zero"),
        ({"fingerprint_period": "-5s"}, "fingerprint_period: '-5s' is not a duration"),
        ({"ignored_gpu_ids": ["GPU-a", None]}, r"ignored_gpu_ids must be a list\(string\)"),
        ({"enabled": "no"}, "enabled must be a bool"),
        ([], "not a MessagePack map"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(UserError, match=message):
        read_options(msgpack.packb(options))


VALUES = st.recursive(
    st.none() | st.booleans() | st.floats() | st.text("0.5smh ") | st.binary(), st.lists, max_leaves=3
)
NAMES = st.sampled_from(["enabled", "ignored_gpu_ids", "fingerprint_period"])


@given(st.binary() | st.dictionaries(NAMES, VALUES).map(msgpack.packb))
def test_any_bytes_give_options_or_a_clear_error(packed):
    with suppress(UserError):
        assert read_options(packed).fingerprint_period_seconds > 0
