from nvgpu_exporter.isolation.pace import Pace


def reads_in_turns(pace, count, *, slow):
    """Which of these reads began with the GPUs taking turns."""
    found = []
    for number in range(count):
        pace.begin_read()
        if pace.turn_seconds:
            found.append(number)
            if slow:
                pace.note_slow_turn()
                assert pace.turn_seconds == 0, "the other GPUs start at once"
    return found


def test_quick_gpus_always_take_turns():
    assert reads_in_turns(Pace(), 5, slow=False) == [0, 1, 2, 3, 4]


def test_a_slow_driver_is_tried_ever_more_rarely():
    assert reads_in_turns(Pace(), 1100, slow=True) == [0, 2, 8, 22, 52, 114, 240, 494, 750, 1006]


def test_one_slow_turn_long_after_others_costs_a_single_read():
    pace = Pace()
    reads_in_turns(pace, 100, slow=True)
    reads_in_turns(pace, 100, slow=False)
    assert reads_in_turns(pace, 1, slow=True) == [0]
    assert reads_in_turns(pace, 3, slow=False) == [1, 2]
