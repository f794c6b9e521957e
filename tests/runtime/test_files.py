import pytest

from nvgpu_exporter.runtime.errors import UserError
from nvgpu_exporter.runtime.files import read_text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_every_way_of_saving_gives_the_same_text(tmp_path, encoding, ending):
    (tmp_path / "file").write_bytes(f"39 °C{ending}fine{ending}".encode(encoding))
    assert read_text(tmp_path / "file", 100) == "39 °C\nfine\n"


def test_a_file_past_the_limit_is_refused(tmp_path):
    (tmp_path / "file").write_bytes(b"x" * (2**20 + 1))
    with pytest.raises(UserError, match="larger than the limit of 1 MiB"):
        read_text(tmp_path / "file", 2**20)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(UserError, match="nothing: No such file"):
        read_text(tmp_path / "nothing", 100)
