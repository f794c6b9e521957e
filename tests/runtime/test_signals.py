import signal
import subprocess
import sys

PROGRAM = """
import signal, threading
from nvgpu_exporter.runtime.signals import SignalQueue

signals = SignalQueue()
print(signals.get(0))
threading.Timer(0.1, lambda: signal.pthread_kill(threading.get_ident(), signal.SIGUSR1)).start()
print(signals.get())
signals.put(0)
print(signals.get())
"""


def test_a_signal_that_lands_on_another_thread_wakes_the_main_one():
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True, timeout=60)
    assert done.stdout.split() == ["None", str(int(signal.SIGUSR1)), "0"], done.stderr
