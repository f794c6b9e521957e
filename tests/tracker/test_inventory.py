from nvgpu_exporter.model.raw import Driver, DriverState, RawGpu, RawRead, Status
from nvgpu_exporter.tracker.inventory import take_inventory


def take(inventory, *slots, now=0, state=DriverState.UP):
    """A slot is the UUID of a GPU that answered, or the status of one that gave none. Updates `inventory`."""
    gpus = tuple(
        RawGpu(index, slot) if isinstance(slot, Status) else RawGpu(index, Status.OK, slot, name=f"model {slot}")
        for index, slot in enumerate(slots)
    )
    after, taken = take_inventory(inventory, RawRead(Driver(state), gpus), now)
    inventory.clear()
    inventory.update(after)
    return {gpu.uuid: gpu for gpu, _ in taken}


def statuses(gpus):
    return {uuid: gpu.status.value for uuid, gpu in gpus.items()}


def test_a_silent_index_is_the_gpu_that_had_it():
    inventory = {}
    take(inventory, "a", "b", "c")
    gpus = take(inventory, "a", Status.STUCK, Status.LOST)
    assert statuses(gpus) == {"a": "ok", "b": "stuck", "c": "lost"}
    assert gpus["b"].name == "model b"


def test_after_a_shift_a_silent_index_is_not_taken_for_the_gpu_that_is_gone():
    inventory = {}
    take(inventory, "a", "b", "c")
    take(inventory, "a", "c")
    assert statuses(take(inventory, "a", Status.STUCK)) == {"a": "ok", "b": "gone", "c": "stuck"}


def test_a_gpu_that_is_listed_again_but_silent_is_no_new_gpu():
    inventory = {}
    take(inventory, "a", "b")
    take(inventory, "a")
    assert statuses(take(inventory, "a", Status.LOST)) == {"a": "ok", "b": "lost"}


def test_a_gpu_that_answers_twice_while_indexes_shift_is_listed_once():
    assert statuses(take({}, "a", "a")) == {"a": "ok"}


def test_two_gpus_with_one_uuid_are_told_apart():
    gpus = tuple(RawGpu(index, Status.OK, "blank", info={"pci_bus_id": str(index)}) for index in range(2))
    _, taken = take_inventory({}, RawRead(Driver(DriverState.UP), gpus), 0)
    assert [gpu.uuid for gpu, _ in taken] == ["blank", "unknown-1"]


def test_time_in_which_the_driver_was_down_is_not_held_against_a_gpu():
    inventory = {}
    take(inventory, "a")
    assert statuses(take(inventory, now=10, state=DriverState.DOWN)) == {"a": "unread"}
    assert take(inventory, Status.STUCK, now=500)["a"].down_seconds == 0
    assert take(inventory, Status.STUCK, now=530)["a"].down_seconds == 30


def test_a_hidden_gpu_does_not_mask_one_that_vanished():
    inventory = {}
    take(inventory, "a", "b", Status.NO_PERMISSION)
    assert statuses(take(inventory, "a", Status.NO_PERMISSION)) == {
        "a": "ok",
        "b": "gone",
        "unknown-2": "no_permission",
    }


def test_a_gpu_that_never_gave_its_uuid_is_missed_too_and_named_when_it_does():
    inventory = {}
    take(inventory, "a", Status.LOST, "c")
    assert statuses(take(inventory, "a", "c")) == {"a": "ok", "c": "ok", "unknown-1": "gone"}
    assert statuses(take(inventory, "a", "c", "b")) == {"a": "ok", "b": "ok", "c": "ok"}


def test_a_sick_gpu_and_an_unread_one_do_not_swap_while_indexes_stay():
    inventory = {}
    take(inventory, "a", "b", "c")
    take(inventory, "a", Status.STUCK, "c")
    assert statuses(take(inventory, Status.UNREAD, Status.STUCK, Status.UNREAD)) == {
        "a": "unread",
        "b": "stuck",
        "c": "unread",
    }
    assert statuses(take(inventory, "a", Status.UNREAD, Status.STUCK)) == {"a": "ok", "b": "unread", "c": "stuck"}


def test_a_sick_gpu_and_an_unread_one_do_not_swap_when_indexes_shift():
    inventory = {}
    take(inventory, "a", "b", "c")
    take(inventory, "a", "b", Status.CRASHED)
    take(inventory, state=DriverState.DOWN)
    assert statuses(take(inventory, Status.UNREAD, Status.CRASHED)) == {"a": "unread", "b": "unread", "c": "crashed"}
    assert statuses(take(inventory, "b", Status.CRASHED)) == {"a": "gone", "b": "ok", "c": "crashed"}


def test_an_index_that_was_never_read_is_listed_and_not_remembered():
    inventory = {}
    assert statuses(take(inventory, "a", Status.UNREAD)) == {"a": "ok", "unknown-1": "unread"}
    assert statuses(take(inventory, "a")) == {"a": "ok"}


def test_no_gpu_is_gone_while_the_driver_has_not_said_which_it_lists():
    inventory = {}
    take(inventory, "a")
    half_read = RawGpu(0, Status.OK, "new", skipped_readings=("power_watts",))
    for read in (
        RawRead(Driver(DriverState.UP, 1)),
        RawRead(Driver(DriverState.UP), stalled_seconds=5),
        RawRead(Driver(DriverState.UP, 1), (half_read,)),
    ):
        assert {gpu.uuid: gpu.status for gpu, _ in take_inventory(inventory, read, 0)[1]}["a"] is Status.UNREAD
