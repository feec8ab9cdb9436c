"""A learned scorer: logistic heads on the policy's last hidden states, averaged over a response."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from pydantic import FiniteFloat

from stratagem.core.config import Config, parse
from stratagem.core.errors import StratagemError
from stratagem.core.files import read_json, write_json
from stratagem.core.formats import FORMAT
from stratagem.core.scoring import Part
from stratagem.core.seeds import fingerprint
from stratagem.core.training import TrainingSample
from stratagem.core.trajectory import Trajectory, context_ids
from stratagem.trainer.logprob_model import LogprobModel

FILE = "scorer.json"

# A few hundred rollouts must fit a thousand weights, so the penalty is strong. Chosen on
# validation problems, for standardised states.
_INVERSE_PENALTY = 3.0
_MOST_REMEMBERED = 4096


class Response(NamedTuple):
    """A prompt and a response to it, as ids."""

    prompt: tuple[int, ...]
    reply: tuple[int, ...]
    images: Any = None

    def sample(self) -> TrainingSample:
        ids = [*self.prompt, *self.reply]
        # An empty reply is represented by the prompt's last token.
        positions = range(min(len(self.prompt), len(ids) - 1), len(ids))
        return TrainingSample(ids, self.images, positions=list(positions))


class ScoreHead(Config):
    weights: tuple[FiniteFloat, ...]
    bias: FiniteFloat

    @classmethod
    def fit(cls, states: np.ndarray, right: np.ndarray) -> Self:
        """L2 logistic regression from `states` [n, hidden size] to `right` [n]."""
        from sklearn.linear_model import LogisticRegression
        from sklearn.preprocessing import StandardScaler

        scaler = StandardScaler().fit(states)
        fitted = LogisticRegression(C=_INVERSE_PENALTY / states.shape[1], max_iter=1000)
        weights = fitted.fit(scaler.transform(states), right).coef_[0] / scaler.scale_
        return cls(weights=weights.tolist(), bias=fitted.intercept_[0] - weights @ scaler.mean_)

    def chances(self, states: np.ndarray) -> np.ndarray:
        from scipy.special import expit

        return np.asarray(expit(states @ np.array(self.weights) + self.bias))


class _File(Config):
    format: int = FORMAT
    heads: dict[Part, ScoreHead]


def save_heads(heads: Mapping[Part, ScoreHead], file: Path) -> None:
    write_json(file, _File(heads=dict(heads)).model_dump())


def load_heads(file: Path) -> dict[Part, ScoreHead]:
    return parse(_File, read_json(file, FORMAT), str(file)).heads


def mean_states(model: LogprobModel, responses: Sequence[Response]) -> np.ndarray:
    """[len(responses), hidden size]"""
    return model.mean_states([each.sample() for each in responses]).numpy()


class LearnedScorer:
    """Scores with the heads in `file`. `model` has the weights that they were fitted to."""

    def __init__(self, model: LogprobModel, file: Path) -> None:
        self._model, self._file, self._heads = model, file, load_heads(file)
        self.fingerprint = fingerprint(_File(heads=self._heads).model_dump())
        self._known: dict[tuple[Part, tuple[int, ...]], float] = {}

    def score(self, part: Part, trajectories: Sequence[Trajectory]) -> list[float]:
        if not (head := self._heads.get(part)):
            raise StratagemError(
                f"{self._file} scores no {part}, as its rollouts had none. Fit it after an RL "
                'stage with method = "plans", or choose another strategy.'
            )
        if len(self._known) > _MOST_REMEMBERED:
            self._known.clear()
        responses = [
            Response(context_ids(each.spans[:1]), context_ids(each.spans[1:]), each.spans[0].images)
            for each in trajectories
        ]
        # Different images have the same ids, so their scores are not remembered.
        known = {} if any(each.images for each in responses) else self._known
        keys = [(part, each.prompt + each.reply) for each in responses]
        if new := {key: r for key, r in zip(keys, responses, strict=True) if key not in known}:
            states = mean_states(self._model, list(new.values()))
            if states.shape[1] != len(head.weights):
                raise StratagemError(f"{self._file} is another model's. Fit a scorer to this one.")
            known.update(zip(new, head.chances(states).tolist(), strict=True))
        return [known[key] for key in keys]
