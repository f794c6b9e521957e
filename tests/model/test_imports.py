import subprocess
import sys

import pytest

from nvgpu_exporter import model


def test_every_exported_name_is_there_and_no_other():
    assert all(getattr(model, name) for name in model.__all__)
    assert set(model.__all__) <= set(dir(model))
    with pytest.raises(AttributeError, match="no attribute 'Mapping'"):
        _ = model.Mapping


def test_the_worker_loads_neither_the_snapshot_nor_what_the_server_needs():
    code = (
        "import sys, traceback; before = set(sys.modules)\n"  # from Python 3.14 on, traceback loads dataclasses
        "import nvgpu_exporter.isolation.worker; print(*sys.modules.keys() - before)"
    )
    loaded = set(subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.split())
    assert "pynvml" in loaded
    assert not loaded & {"nvgpu_exporter.model.snapshot", "dataclasses", "logging", "pydantic", "asyncio"}


def test_the_exporter_loads_no_client_and_no_detector_of_encodings():
    code = (
        "import sys, nvgpu_exporter.commands.serve\n"
        "with nvgpu_exporter.Monitor(demo=True) as monitor: monitor.snapshot(), monitor.app\n"
        "print(*sys.modules)"
    )
    loaded = set(subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.split())
    assert "nvgpu_exporter.web.routes" in loaded
    assert not loaded & {"urllib3", "charset_normalizer", "kubernetes"}
