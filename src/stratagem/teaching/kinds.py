"""Sorts problems into kinds, which each get a guide: by their column, or by their wording."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from stratagem.core.problem import Problem
from stratagem.methods.templaterl.library import ANY_KIND
from stratagem.methods.templaterl.retrieval import shorten_question

MOST_KINDS = 16
_FEWEST_IN_A_KIND = 12
_CLUSTERED = 600
_QUESTIONS_KEPT = 8
# Eight generated tasks have 0.54, and GSM8K's word problems 0.01.
_LEAST_SILHOUETTE = 0.2


def find_kinds(problems: Sequence[Problem]) -> dict[str, tuple[str, ...]]:
    """The kinds' names. One that no column gives has typical questions, to match others to."""
    named = Counter(problem.kind for problem in problems)
    if None not in named and len(named) <= MOST_KINDS:
        return dict.fromkeys(sorted(map(str, named)), ())
    questions = sorted(each.question for each in problems[:_CLUSTERED])
    clusters = _cluster(questions)
    if len(clusters) < 2:
        return {ANY_KIND: ()}
    return {
        f"cluster-{number}": tuple(map(shorten_question, own[:: -(-len(own) // _QUESTIONS_KEPT)]))
        for number, own in enumerate(clusters, 1)
    }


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


def find_nearest(texts: Sequence[str], among: Sequence[str], count: int = 1) -> list[list[int]]:
    """For each text, the indexes of the `count` in `among` that are worded most like it."""
    vectors = _embed([*among, *texts])
    similarity = (vectors[len(among) :] @ vectors[: len(among)].T).toarray()
    return list(np.argsort(-similarity, axis=1, kind="stable")[:, :count].tolist())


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
