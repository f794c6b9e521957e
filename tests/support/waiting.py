import time


def wait_for(condition, what="", timeout_seconds=60):
    """Return the first truthy result. The limit only ends a broken test, so it is generous."""
    deadline = time.monotonic() + timeout_seconds
    pause = 0.02
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what or condition}"
        time.sleep(pause)
        pause = min(pause * 1.5, 0.25)
    return result
