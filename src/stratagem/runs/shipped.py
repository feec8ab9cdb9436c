"""The recipes that come with the package. The first line of each says what it is for."""

from importlib.resources import files
from pathlib import Path

from stratagem.core.errors import StratagemError, suggest


def list_recipes() -> dict[str, Path]:
    folder = Path(str(files("stratagem") / "recipes"))
    return {path.stem: path for path in sorted(folder.glob("*.toml"), key=lambda path: path.stem)}


def find_recipe(name: str | Path) -> Path:
    shipped = list_recipes()
    if Path(name).is_file():
        return Path(name)
    if str(name) in shipped:
        return shipped[str(name)]
    raise StratagemError(
        f"'{name}' is neither a file nor a shipped recipe. {suggest(str(name), shipped)}"
    )
