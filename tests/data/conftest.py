import json

import pytest

from stratagem.core.errors import StratagemError
from stratagem.data import load_problems


@pytest.fixture
def save(tmp_path):
    """Write text, bytes, or rows as JSON Lines, and give the path as a string."""

    def write(name, content):
        if isinstance(content, list):
            content = "".join(json.dumps(row) + "\n" for row in content)
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return str(path)

    return write


@pytest.fixture
def refusal():
    """The message with which a source is refused."""

    def message(source, **options):
        with pytest.raises(StratagemError) as caught:
            load_problems(source, **options)
        return str(caught.value)

    return message
