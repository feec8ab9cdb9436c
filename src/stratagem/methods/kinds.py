"""Sorts problems into kinds, which each get their own guide: by their column, or by wording."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from stratagem.core.problem import Problem

ANY_KIND = "any"
"""Stands for the kind of problems that name none."""
MOST_KINDS = 16
_LONGEST_QUESTION = 600
_FEWEST_IN_A_KIND = 12
_CLUSTERED = 600
_QUESTIONS_KEPT = 8
# Eight generated tasks have 0.54, and GSM8K's word problems 0.01.
_LEAST_SILHOUETTE = 0.2
_LEAST_SIMILARITY = 0.2
_CLUSTER = "cluster-"


def find_kinds(problems: Sequence[Problem]) -> dict[str, tuple[str, ...]]:
    """The kinds' names. One that no column gives has typical questions, to match others to."""
    named = Counter(problem.kind for problem in problems)
    if None not in named and len(named) <= MOST_KINDS:
        return dict.fromkeys(sorted(map(str, named)), ())
    questions = sorted(each.question for each in problems[:_CLUSTERED])
    clusters = _cluster(questions)
    if len(clusters) < 2:
        return {ANY_KIND: ()}
    return {f"{_CLUSTER}{number}": pick_typical(own) for number, own in enumerate(clusters, 1)}


def pick_typical(questions: Sequence[str]) -> tuple[str, ...]:
    """A few of a kind's questions, spread over its wordings."""
    spread = sorted(questions)[:: -(-len(questions) // _QUESTIONS_KEPT)]
    return tuple(map(shorten_question, spread))


def recognize_kind(problem: Problem, kinds: Mapping[str, Sequence[str]]) -> str | None:
    """The kind that a problem names, or else the one with a question that is worded like it."""
    typical = [(name, question) for name, own in kinds.items() for question in own]
    if not typical or (problem.kind and not typical[0][0].startswith(_CLUSTER)):
        return problem.kind
    [similarity] = _compare([problem.question], [question for _, question in typical])
    return typical[similarity.argmax()][0] if similarity.max() >= _LEAST_SIMILARITY else None


def shorten_question(question: str) -> str:
    """The start of a question: an encoder reads no further, and a library stays readable."""
    return question[:_LONGEST_QUESTION]


def sort_into_kinds(
    problems: Sequence[Problem], kinds: Mapping[str, Sequence[str]]
) -> dict[str, list[Problem]]:
    """Each kind's problems, in order. Those of a kind that is not listed go under `any`."""
    typical = [(name, question) for name, own in kinds.items() for question in own]
    if typical:
        nearest = find_nearest([each.question for each in problems], [q for _, q in typical])
        names = [typical[row[0]][0] for row in nearest]
    else:
        names = [each.kind if each.kind and each.kind in kinds else ANY_KIND for each in problems]
    found: dict[str, list[Problem]] = {}
    for name, problem in zip(names, problems, strict=True):
        found.setdefault(name, []).append(problem)
    return dict(sorted(found.items()))


def find_examples(
    kind: str, problems: Sequence[Problem], given: Sequence[Problem], count: int
) -> list[Problem]:
    """The worked examples that name this kind, or else the `count` that are worded most like its
    problems."""
    worked = [each for each in given if each.solution]
    if (own := [each for each in worked if each.kind == kind]) or not worked:
        return own
    questions = " ".join(problem.question[:100] for problem in problems)
    [nearest] = find_nearest([questions], [each.question for each in worked], count)
    return [worked[at] for at in nearest]


def find_nearest(texts: Sequence[str], among: Sequence[str], count: int = 1) -> list[list[int]]:
    """For each text, the indexes of the `count` in `among` that are worded most like it."""
    return list(np.argsort(-_compare(texts, among), axis=1, kind="stable")[:, :count].tolist())


def _compare(texts: Sequence[str], among: Sequence[str]) -> Any:
    """Cosine similarities, as [texts, among]."""
    vectors = _embed([*among, *texts])
    return (vectors[len(among) :] @ vectors[: len(among)].T).toarray()


def _cluster(questions: Sequence[str]) -> list[list[str]]:
    """k-means, with the fewest clusters whose silhouette is near the best."""
    from sklearn.cluster import KMeans
    from sklearn.metrics import silhouette_score

    vectors, tried = _embed(questions), []
    distinct = len(set(map(_without_numbers, questions)))
    for count in range(2, min(MOST_KINDS, len(questions) // _FEWEST_IN_A_KIND, distinct) + 1):
        labels = KMeans(count, n_init=3, random_state=0).fit_predict(vectors)
        if np.bincount(labels, minlength=count).min() >= _FEWEST_IN_A_KIND:
            tried.append((silhouette_score(vectors, labels), labels))
    best = max((score for score, _ in tried), default=0)
    if best < _LEAST_SILHOUETTE:
        return []
    labels = next(labels for score, labels in tried if score >= 0.95 * best)
    return [
        [q for q, own in zip(questions, labels, strict=True) if own == label]
        for label in dict.fromkeys(labels)
    ]


def _embed(texts: Sequence[str]) -> Any:
    """TF-IDF of character n-grams, which needs no model and suits any language."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    vectorizer = TfidfVectorizer(analyzer="char", ngram_range=(3, 4), sublinear_tf=True)
    return vectorizer.fit_transform(f"  {_without_numbers(text)}  " for text in texts)


def _without_numbers(text: str) -> str:
    return re.sub(r"\d", "0", shorten_question(text))
