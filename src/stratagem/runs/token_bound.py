"""The most tokens that a stage can sample: every request is taken to run to its cap."""

from collections.abc import Sequence

from stratagem.core.problem import Problem
from stratagem.core.prompts import PromptFormat
from stratagem.data.generators.episodes import episode_of
from stratagem.methods.e2c.synthesis import FROM_DATA
from stratagem.methods.templaterl import discovery
from stratagem.methods.templaterl.validated import CANDIDATES
from stratagem.runs.recipe import (
    EvalStage,
    LibraryStage,
    RLStage,
    ScorerStage,
    SFTStage,
    Stage,
    SynthesisStage,
)
from stratagem.strategies.bounds import RETRIEVAL_TOKENS, most_tokens


def most_sampled(
    stage: Stage, prompt: PromptFormat, problems: Sequence[Problem] | int, validation: int
) -> int:
    """An upper bound on a stage's sampled tokens. Only evaluations need more than a count."""
    count = problems if isinstance(problems, int) else len(problems)
    match stage:
        case LibraryStage():
            return count * (_search(stage, prompt) + _validation(stage, prompt))
        case SynthesisStage():
            chains = (stage.solutions != "data") + (stage.mode == "causal")
            each = min(stage.plan_tokens, prompt.max_tokens) + chains * prompt.most_tokens
            return 0 if stage.writer == FROM_DATA else count * each
        case SFTStage():
            return _validations(stage, count) * validation * prompt.most_tokens
        case RLStage():
            rollout = prompt.most_tokens + RETRIEVAL_TOKENS * stage.needs_library
            group = stage.rollouts * (1 + stage.resample) * rollout
            training = stage.draws(count) * group
            if stage.tokens:
                training = min(training, stage.tokens + stage.batch * group)
            return training + _validations(stage, count) * validation * rollout
        case ScorerStage():
            return 0
        case EvalStage():
            assert not isinstance(problems, int)
            turns = sum(e.steps if (e := episode_of(problem)) else 1 for problem in problems)
            return turns * _evaluation(stage, prompt)


def _search(stage: LibraryStage, prompt: PromptFormat) -> int:
    """The bound for one seed problem. An iteration expands a node, and votes along one path."""
    if stage.tree == "kind":
        # A kind has 8 seeds or more.
        rollouts = stage.iterations * stage.children * prompt.most_tokens
        return -(-(rollouts + discovery.most_sampled(stage.discover, prompt.most_tokens)) // 8)
    step = min(max(action.max_tokens for action in stage.actions.values()), prompt.max_tokens)
    path = min((stage.depth - 1) * step, prompt.max_tokens)
    vote = prompt.answer_tokens if prompt.answer_cue else prompt.max_tokens
    iteration = stage.children * step + path + stage.depth * stage.votes * vote
    return stage.iterations * iteration + RETRIEVAL_TOKENS


def _validation(stage: LibraryStage, prompt: PromptFormat) -> int:
    return bool(stage.validation) * ((1 + CANDIDATES) * prompt.most_tokens + RETRIEVAL_TOKENS)


def _validations(stage: SFTStage | RLStage, items: int) -> int:
    if not stage.validate_every:
        return 0
    steps = -(-stage.draws(items) // stage.batch)
    if isinstance(stage, RLStage) and stage.tokens:
        # No rollout costs less than a token.
        steps = min(steps, stage.tokens // (stage.batch * stage.rollouts) + 1)
    return -(-steps // stage.validate_every)


def _evaluation(stage: EvalStage, prompt: PromptFormat) -> int:
    rating = stage.judge_tokens * stage.judge_adherence
    steering = 3 * prompt.most_tokens * stage.steering
    return sum(
        each.samples * (most_tokens(each.strategy, each.budget, each.config, prompt) + rating)
        + steering
        for each in stage.settings()
    )
