from nvgpu_exporter.model.raw import Driver, DriverState, RawGpu, RawRead, Status
from nvgpu_exporter.tracker.inventory import Inventory


def take(inventory, *slots, now=0, state=DriverState.UP):
    """A slot is the UUID of a GPU that answered, or the status of one that gave none."""
    gpus = tuple(
        RawGpu(position, slot) if isinstance(slot, Status) else RawGpu(position, Status.OK, slot, name=f"card {slot}")
        for position, slot in enumerate(slots)
    )
    return {gpu.uuid: gpu for gpu, _ in inventory.take(RawRead(Driver(state), gpus), now)}


def statuses(gpus):
    return {uuid: gpu.status.value for uuid, gpu in gpus.items()}


def test_a_silent_index_is_the_gpu_that_had_it():
    inventory = Inventory()
    take(inventory, "a", "b", "c")
    gpus = take(inventory, "a", Status.STUCK, Status.LOST)
    assert statuses(gpus) == {"a": "ok", "b": "stuck", "c": "lost"}
    assert gpus["b"].name == "card b"


def test_after_a_shift_a_silent_index_is_not_taken_for_the_gpu_that_is_gone():
    inventory = Inventory()
    take(inventory, "a", "b", "c")
    take(inventory, "a", "c")
    assert statuses(take(inventory, "a", Status.STUCK)) == {"a": "ok", "b": "gone", "c": "stuck"}


def test_a_gpu_that_is_listed_again_but_silent_is_no_new_gpu():
    inventory = Inventory()
    take(inventory, "a", "b")
    take(inventory, "a")
    assert statuses(take(inventory, "a", Status.LOST)) == {"a": "ok", "b": "lost"}


def test_a_gpu_that_answers_twice_while_indexes_shift_is_listed_once():
    assert statuses(take(Inventory(), "a", "a")) == {"a": "ok"}


def test_two_cards_with_one_uuid_are_told_apart():
    gpus = tuple(RawGpu(position, Status.OK, "blank", info={"pci_bus_id": str(position)}) for position in range(2))
    taken = Inventory().take(RawRead(Driver(DriverState.UP), gpus), 0)
    assert [gpu.uuid for gpu, _ in taken] == ["blank", "unknown-1"]


def test_time_in_which_the_driver_was_down_is_not_held_against_a_gpu():
    inventory = Inventory()
    take(inventory, "a")
    assert statuses(take(inventory, now=10, state=DriverState.DOWN)) == {"a": "unread"}
    assert take(inventory, Status.STUCK, now=500)["a"].down_seconds == 0
    assert take(inventory, Status.STUCK, now=530)["a"].down_seconds == 30


def test_a_hidden_gpu_does_not_mask_one_that_vanished():
    inventory = Inventory()
    take(inventory, "a", "b", Status.NO_PERMISSION)
    assert statuses(take(inventory, "a", Status.NO_PERMISSION)) == {
        "a": "ok",
        "b": "gone",
        "unknown-2": "no_permission",
    }


def test_a_gpu_that_never_gave_its_uuid_is_missed_too_and_named_when_it_does():
    inventory = Inventory()
    take(inventory, "a", Status.LOST, "c")
    assert statuses(take(inventory, "a", "c")) == {"a": "ok", "c": "ok", "unknown-1": "gone"}
    assert statuses(take(inventory, "a", "c", "b")) == {"a": "ok", "b": "ok", "c": "ok"}
