import pytest

import stratagem
from stratagem.core.errors import StratagemError
from tests.stand_ins import ChatApi

PROBLEMS = [{"question": f"Ada has {n} apples.", "answer": 1} for n in range(12)]


@pytest.mark.parametrize(
    "keys", [{"seeds": 2, "iterations": 6}, {"tree": "kind", "validation": 8, "iterations": 6}]
)
def test_an_interrupted_search_repeats_no_request_and_gives_the_same_library(tmp_path, keys):
    answered, most = [], [10**6]

    def reply(body):
        if len(answered) >= most[0]:
            return 400, {"error": "Enough."}
        answered.append(body)
        return f"{1 + (body['seed'] % 4 == 0)}}}$" if "stop" in body else "Hm."

    def build(name):
        overrides = keys | {"pcc": "lexical", "votes": 2, "children": 2, "depth": 3}
        url = f"{api.url}::model=chatty,concurrency=1"
        return stratagem.build_library(url, PROBLEMS, tmp_path / name, overrides=overrides)

    with ChatApi(reply) as api:
        whole, needed = build("whole.toml").read_text(), len(answered)
        answered.clear()
        most[0] = needed * 2 // 3
        with pytest.raises(StratagemError, match="Enough"):
            build("cut.toml")
        most[0] = 10**6
        assert build("cut.toml").read_text() == whole
    assert 20 < needed <= len(answered) <= needed + 1
    assert not list(tmp_path.glob("*.unfinished"))
