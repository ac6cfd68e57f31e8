import pytest

from flowwarden.errors import FlowwardenError
from flowwarden.files import read_text


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be"])
def test_utf_16_is_refused_by_name(tmp_path, encoding):
    (path := tmp_path / "list").write_text("192.0.2.1\n", encoding)
    with pytest.raises(FlowwardenError, match=r"list: cannot read the list: .*UTF-16.*save it as UTF-8"):
        read_text(path, "the list")


def test_a_byte_order_mark_line_ends_and_a_stray_byte_do_no_harm(tmp_path):
    (path := tmp_path / "list").write_bytes(b"\xef\xbb\xbfa\r\nb\r# caf\xe9\n")
    assert read_text(path, "the list") == "a\nb\n# caf\ufffd\n"
