"""`stratagem export`: writes a run's model as a Hugging Face folder."""

from pathlib import Path
from typing import Annotated

import typer

from stratagem.cli.output import say


def command(
    run: Annotated[Path, typer.Argument(metavar="DIR", help="A finished run's folder.")],
    target: Annotated[Path, typer.Argument(help="A new folder.")],
    adapter: Annotated[
        bool, typer.Option("--adapter", help="Write the LoRA adapter, not the merged model.")
    ] = False,
    dtype: Annotated[
        str, typer.Option(help="float32, bfloat16, float16, or base for the base model's.")
    ] = "float32",
) -> None:
    """Write a plain Hugging Face folder, with the prompt format, the library and a model card."""
    from stratagem.runs.export import export

    export(run, target, adapter=adapter, dtype=dtype)
    say(f"The {'adapter' if adapter else 'model'} is in {target}.")
