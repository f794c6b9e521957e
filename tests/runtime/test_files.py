import pytest

from nvgpu_exporter.runtime.errors import UserError
from nvgpu_exporter.runtime.files import read_saved_text, read_secret, read_text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_every_way_of_saving_gives_the_same_text(tmp_path, encoding, ending):
    (tmp_path / "file").write_bytes(f"39 °C{ending}fine{ending}".encode(encoding))
    assert read_saved_text(tmp_path / "file", 100) == "39 °C\nfine\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16-le"])
@pytest.mark.parametrize("text", ["model;price\nH100;3,50\xa0€\n", "user,team\na,ÉÉÈ\n", "a,€\nb,€\n", "ada\n", ""])
def test_a_short_sheet_is_not_taken_for_another_encoding(tmp_path, encoding, text):
    (tmp_path / "file").write_bytes(text.encode(encoding))
    assert read_saved_text(tmp_path / "file", 100) == text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_password_from_notepad_or_powershell_is_unchanged(tmp_path, encoding):
    (tmp_path / "file").write_bytes("pässword\r\n".encode(encoding))
    assert read_secret(tmp_path / "file") == "pässword"


def test_a_latin_1_password_is_refused_and_not_shown(tmp_path):
    (tmp_path / "file").write_bytes("pässword".encode("latin-1"))
    with pytest.raises(UserError, match=r"file, line 1: this is not UTF-8; save the file as UTF-8$"):
        read_secret(tmp_path / "file")


def test_a_file_past_the_limit_is_refused(tmp_path):
    (tmp_path / "file").write_bytes(b"x" * (2**20 + 1))
    with pytest.raises(UserError, match="larger than the limit of 1 MiB"):
        read_text(tmp_path / "file", 2**20)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(UserError, match="nothing: No such file"):
        read_text(tmp_path / "nothing", 100)
