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
        str,
        typer.Option(help="run for the one that was measured, base, float32, bfloat16 or float16."),
    ] = "run",
    measure: Annotated[
        int, typer.Option(min=0, metavar="N", help="Validation problems that the export answers.")
    ] = 64,
    library_questions: Annotated[
        bool, typer.Option("--library-questions", help="Keep the problems that a library quotes.")
    ] = False,
) -> None:
    """Write a plain Hugging Face folder that needs nothing of ours, and measure it."""
    from stratagem.core.files import read_json
    from stratagem.core.formats import FORMAT
    from stratagem.models.loading import EXPORT_FILE
    from stratagem.runs.export import export
    from stratagem.runs.exports.card import describe_measurement

    export(
        run,
        target,
        adapter=adapter,
        dtype=dtype,
        measure=measure,
        library_questions=library_questions,
    )
    say(f"The {'adapter' if adapter else 'model'} is in {target}.")
    stored = read_json(target / EXPORT_FILE, FORMAT)
    say(describe_measurement(stored["measured"], stored["dtype"]))
