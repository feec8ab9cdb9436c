"""Why a verifier gave no score."""

import traceback
from pathlib import Path


class Failure(Exception):
    """`cause` is stored. `detail` is only shown, since an error's text may hold a secret."""

    def __init__(self, cause: str, detail: str = "") -> None:
        super().__init__(cause, detail)
        self.cause, self.detail = cause, detail


def as_failure(error: BaseException) -> Failure:
    if isinstance(error, Failure):
        return error
    frame = traceback.extract_tb(error.__traceback__)[-1]
    place = f"{Path(frame.filename).name}, line {frame.lineno}"
    return Failure(f"{type(error).__name__}: raised in {place}", str(error)[:300])
