import pytest

from gpuwright.controller.formats import textfile
from gpuwright.shared.errors import InputError


@pytest.mark.parametrize("text", ["", "a", "café: 1\r\n"])
@pytest.mark.parametrize(
    ("mark", "encoding"),
    [("", "utf-8"), ("\ufeff", "utf-8"), ("\ufeff", "utf-16-le"), ("\ufeff", "utf-16-be")],
)
def test_each_usual_encoding_gives_the_same_text(tmp_path, text, mark, encoding):
    (path := tmp_path / "file").write_bytes((mark + text).encode(encoding))
    assert textfile.read(path, 1024) == text


@pytest.mark.parametrize("content", ["café".encode("latin-1"), b"\xff\xfea\0:", b"text\0", bytes(8)])
def test_other_content_is_refused(tmp_path, content):
    (path := tmp_path / "file").write_bytes(content)
    with pytest.raises(InputError, match="Save it as UTF-8"):
        textfile.read(path, 1024)
