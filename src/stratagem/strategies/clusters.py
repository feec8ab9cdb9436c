"""Deduplicates plans, and clusters them by k-means over their embeddings."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stratagem.methods.e2c.planner import Plan
from stratagem.methods.e2c.steps import normalize_title
from stratagem.methods.templaterl.retrieval import Embedder


class Distinct(NamedTuple):
    plan: Plan
    copies: int


def distinct(plans: Sequence[Plan]) -> list[Distinct]:
    """Deduplicate plans: the commonest first, and otherwise in the order of sampling."""
    first = {normalize_title(plan.text): plan for plan in reversed(plans)}
    counts = Counter(normalize_title(plan.text) for plan in plans)
    return [Distinct(first[text], copies) for text, copies in counts.most_common()]


def weight(cluster: Sequence[Distinct]) -> int:
    return sum(member.copies for member in cluster)


def clusters(
    plans: Sequence[Plan], count: int, encoder: Embedder, seed: int
) -> list[list[Distinct]]:
    """At most `count` k-means clusters, the heaviest first. Each begins with the plan that is
    nearest its centre."""
    members = distinct(plans)
    if len(members) <= count:
        return [[member] for member in members]
    from sklearn.cluster import KMeans

    vectors = encoder([member.plan.text for member in members])
    count = min(count, len(np.unique(vectors.round(6), axis=0)))
    means = KMeans(count, n_init=10, random_state=seed % 2**32)
    labels = means.fit_predict(vectors, sample_weight=[member.copies for member in members])
    # Rounded, so that of two plans equally far from their centre the commoner or earlier leads.
    distances = np.linalg.norm(vectors - means.cluster_centers_[labels], axis=1).round(6)
    nearest_first = np.argsort(distances, kind="stable")
    found = [
        [members[at] for at in nearest_first if labels[at] == label]
        for label in dict.fromkeys(labels)
    ]
    return sorted(found, key=weight, reverse=True)
