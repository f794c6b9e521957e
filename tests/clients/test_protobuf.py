import pytest
from google.protobuf.timestamp_pb2 import Timestamp

from nvgpu_exporter.clients.protobuf import declare

MESSAGES = declare(
    {
        "Node": {
            1: "map<string, Node> sub_nodes",
            2: "oneof:value bool flag",
            3: "oneof:value string text",
            4: "repeated string tags",
            5: "Time time",
        },
        "Time": {1: "int64 seconds", 2: "int32 nanos"},
    }
)
Node = MESSAGES["Node"]


def test_a_false_in_a_oneof_is_written_inside_a_map():
    assert Node(sub_nodes={"x": Node(flag=False)}).SerializeToString() == b"\x0a\x07\x0a\x01x\x12\x02\x10\x00"


def test_a_oneof_holds_its_last_member():
    node = Node.FromString(b"\x10\x01\x1a\x02hi\x22\x01a\x22\x01b")
    assert (node.WhichOneof("value"), node.text, node.flag, list(node.tags)) == ("text", "hi", False, ["a", "b"])


def test_a_row_stands_in_for_a_well_known_type():
    time = Node(time={"seconds": 1700000000, "nanos": 5}).time
    assert Timestamp.FromString(time.SerializeToString()) == Timestamp(seconds=1700000000, nanos=5)


def test_a_field_that_cannot_be_read_is_named():
    with pytest.raises(ValueError, match="field 7 of Broken"):
        declare({"Broken": {7: "string"}})
