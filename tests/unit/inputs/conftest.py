import pytest

from gpuwright.inventory import reader


@pytest.fixture(autouse=True)
def _no_inventory_from_the_environment(monkeypatch):
    monkeypatch.delenv(reader.ENVIRONMENT_VARIABLE, raising=False)


@pytest.fixture
def write(tmp_path):
    """Write files, given by name as text or bytes, and return the path of the first."""

    def write_files(files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return str(tmp_path / next(iter(files)))

    return write_files


@pytest.fixture
def load(write):
    """Load an inventory: the text of hosts.ini, or files by name with the inventory first."""

    def load_files(files, limit=None, **secrets):
        path = write(files if isinstance(files, dict) else {"hosts.ini": files})
        return reader.load([path], limit, reader.Secrets(**secrets))

    return load_files


@pytest.fixture
def refusal(load):
    """The message with which an inventory is refused."""

    def message(files, limit=None, **secrets):
        with pytest.raises(reader.InputError) as caught:
            load(files, limit, **secrets)
        return str(caught.value)

    return message
