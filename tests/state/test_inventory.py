from nvgpu_exporter.health.problems import Now
from nvgpu_exporter.model.raw import Driver, DriverState, RawGpu, RawRead, Status
from tests.state.node import Node


def take(node, *slots, now=0, state=DriverState.UP):
    """A slot is the UUID of a GPU that answered, or the status of one that gave none."""
    gpus = tuple(
        RawGpu(index, slot) if isinstance(slot, Status) else RawGpu(index, Status.OK, slot, name=f"model {slot}")
        for index, slot in enumerate(slots)
    )
    node.now = Now(1000.0 + now, 1.8e9 + now)
    node.observe(RawRead(Driver(state), gpus))
    return node.gpus


def statuses(gpus):
    return {uuid: gpu.status.value for uuid, gpu in gpus.items()}


def test_a_silent_index_is_the_gpu_that_had_it():
    node = Node()
    take(node, "a", "b", "c")
    gpus = take(node, "a", Status.STUCK, Status.LOST)
    assert statuses(gpus) == {"a": "ok", "b": "stuck", "c": "lost"}
    assert gpus["b"].name == "model b"


def test_after_a_shift_a_silent_index_is_not_taken_for_the_gpu_that_is_gone():
    node = Node()
    take(node, "a", "b", "c")
    take(node, "a", "c")
    assert statuses(take(node, "a", Status.STUCK)) == {"a": "ok", "b": "gone", "c": "stuck"}


def test_a_gpu_that_is_listed_again_but_silent_is_no_new_gpu():
    node = Node()
    take(node, "a", "b")
    take(node, "a")
    assert statuses(take(node, "a", Status.LOST)) == {"a": "ok", "b": "lost"}


def test_a_gpu_that_answers_twice_while_indexes_shift_is_listed_once():
    assert statuses(take(Node(), "a", "a")) == {"a": "ok"}


def test_two_gpus_with_one_uuid_are_told_apart():
    gpus = tuple(RawGpu(index, Status.OK, "blank", info={"pci_bus_id": str(index)}) for index in range(2))
    assert [gpu.uuid for gpu in Node().observe(RawRead(Driver(DriverState.UP), gpus)).gpus] == ["blank", "unknown-1"]


def test_time_in_which_the_driver_was_down_is_not_held_against_a_gpu():
    node = Node()
    take(node, "a")
    assert statuses(take(node, now=10, state=DriverState.DOWN)) == {"a": "unread"}
    assert take(node, Status.STUCK, now=500)["a"].down_seconds == 0
    assert take(node, Status.STUCK, now=530)["a"].down_seconds == 30


def test_a_hidden_gpu_does_not_mask_one_that_vanished():
    node = Node()
    take(node, "a", "b", Status.NO_PERMISSION)
    assert statuses(take(node, "a", Status.NO_PERMISSION)) == {
        "a": "ok",
        "b": "gone",
        "unknown-2": "no_permission",
    }


def test_a_gpu_that_never_gave_its_uuid_is_missed_too_and_named_when_it_does():
    node = Node()
    take(node, "a", Status.LOST, "c")
    assert statuses(take(node, "a", "c")) == {"a": "ok", "c": "ok", "unknown-1": "gone"}
    assert statuses(take(node, "a", "c", "b")) == {"a": "ok", "b": "ok", "c": "ok"}


def test_a_sick_gpu_and_an_unread_one_do_not_swap_while_indexes_stay():
    node = Node()
    take(node, "a", "b", "c")
    take(node, "a", Status.STUCK, "c")
    assert statuses(take(node, Status.UNREAD, Status.STUCK, Status.UNREAD)) == {
        "a": "unread",
        "b": "stuck",
        "c": "unread",
    }
    assert statuses(take(node, "a", Status.UNREAD, Status.STUCK)) == {"a": "ok", "b": "unread", "c": "stuck"}


def test_a_sick_gpu_and_an_unread_one_do_not_swap_when_indexes_shift():
    node = Node()
    take(node, "a", "b", "c")
    take(node, "a", "b", Status.CRASHED)
    take(node, state=DriverState.DOWN)
    assert statuses(take(node, Status.UNREAD, Status.CRASHED)) == {"a": "unread", "b": "unread", "c": "crashed"}
    assert statuses(take(node, "b", Status.CRASHED)) == {"a": "gone", "b": "ok", "c": "crashed"}


def test_an_index_that_was_never_read_is_listed_and_not_remembered():
    node = Node()
    assert statuses(take(node, "a", Status.UNREAD)) == {"a": "ok", "unknown-1": "unread"}
    assert statuses(take(node, "a")) == {"a": "ok"}


def test_no_gpu_is_gone_while_the_driver_has_not_said_which_it_lists():
    node = Node()
    take(node, "a")
    half_read = RawGpu(0, Status.OK, "new", skipped_readings=("power_watts",))
    for read in (
        RawRead(Driver(DriverState.UP, 1)),
        RawRead(Driver(DriverState.UP), stalled_seconds=5),
        RawRead(Driver(DriverState.UP, 1), (half_read,)),
    ):
        assert {gpu.uuid: gpu.status for gpu in node.observe(read).gpus}["a"] is Status.UNREAD
