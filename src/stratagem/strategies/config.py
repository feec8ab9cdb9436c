"""The settings of test-time strategies, apart from the budget."""

from pydantic import Field

from stratagem.methods.templaterl.retrieval import RetrievalConfig


class StrategyConfig(RetrievalConfig):
    temperature: float = Field(default=0.9, ge=0)
    """For chains, thoughts and plans, in every strategy but greedy."""
    top_p: float = Field(default=0.95, gt=0, le=1)
    """Wherever the temperature is above 0."""
    execution_temperature: float = Field(default=0.0, ge=0)
    """For the execution of a plan."""
    plan_tokens: int = Field(default=512, ge=1)
    """The cap on a plan, which never takes more than half of prompt.max_tokens."""
    confidence: float | None = Field(default=None, gt=0.5, lt=1)
    """A vote stops once its leader is this likely to stay ahead; 0.95 for adaptive."""
    scored: bool = False
    """Weigh each vote by the learned score of its answer, and let adaptive stop on that."""
    clusters: int = Field(default=3, ge=1)
    """How many groups plans are sorted into."""
    revisions: int = Field(default=3, ge=0)
    """How often plan-revise may try again."""
    depth: int = Field(default=4, ge=1)
    """The most thoughts on a path of a tree."""
    judge: str | None = None
    """A model or endpoint that picks plans and values thoughts; the model itself by default."""
    judge_tokens: int = Field(default=8, ge=1)
    """The cap on a verdict. A judge behind an endpoint that thinks first needs far more."""
    merger: str | None = None
    """A model or endpoint that merges and revises plans; the model itself by default."""

    def plan_cap(self, max_tokens: int) -> int:
        """The most tokens of a plan, in a rollout of up to `max_tokens`."""
        return min(self.plan_tokens, -(-max_tokens // 2))
