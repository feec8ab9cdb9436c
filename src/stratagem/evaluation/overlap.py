"""Tells which evaluation problems a model has learned from."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from stratagem.core.problem import Problem
from stratagem.core.seeds import fingerprint
from stratagem.data.audit import overlap_key


def seen_key(problem: Problem) -> str:
    """A hash that retyped copies of a question share. It can be stored, and reveals no text."""
    return fingerprint(overlap_key(replace(problem, question=problem.statement(), choices=())))


def describe_overlap(results: Sequence[Mapping[str, Any]]) -> list[str]:
    sentences = (
        f"The model or its scorer was trained on {each['trained_on']} of the {each['problems']} "
        f"problems of {each['data']}, so that accuracy says little about new problems."
        for each in results
        if each.get("trained_on")
    )
    return list(dict.fromkeys(sentences))
