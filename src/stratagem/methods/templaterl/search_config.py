"""The settings of the search for templates. Defaults are the TemplateRL paper's."""

from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from stratagem.core.config import Config
from stratagem.methods.templaterl.actions import DEFAULT_ACTIONS, ActionSetOrPlugin
from stratagem.methods.templaterl.pcc import Estimator

# Induced steps are short, so a longer template costs no more tokens.
_INDUCED = {
    "tree": "kind",
    "reward_weight": 0.995,
    "iterations": 4,
    "children": 6,
    "votes": 5,
    "agreement": 0.75,
}
_INDUCED |= {"exploration": 0.3, "depth": 8, "temperature": 0.3, "pcc": "lexical"}


class SearchConfig(Config):
    seeds: int = Field(default=500, ge=1)
    """How many training problems are searched. RL does not train on them."""
    iterations: int = Field(default=8, ge=1)
    """Rounds of selection, expansion, simulation and backup for each seed problem."""
    children: int = Field(default=3, ge=1)
    """How many actions an expansion tries."""
    depth: int = Field(default=5, ge=1)
    """The most actions in a template."""
    votes: int = Field(default=8, ge=1)
    """Answers sampled at a node."""
    agreement: float = Field(default=0.9, ge=0, le=1)
    """A simulation stops once more than this share of a node's answers agree."""
    exploration: float = Field(default=2.0, ge=0)
    """The weight of exploration in selection."""
    backup_rate: float = Field(default=0.5, gt=0, le=1)
    """How far a parent's value moves towards its child's."""
    reward_weight: float = Field(default=0.95, ge=0, le=1)
    """b in a trace's score, b * reward - (1 - b) * actions."""
    temperature: float = Field(default=0.8, gt=0)
    """For steps and votes."""
    top_p: float = Field(default=0.95, gt=0, le=1)
    """For steps and votes."""
    pcc: Estimator = "model"
    """Who counts a problem's conditions: the model, or a lexical rule, which suits small models."""
    actions: ActionSetOrPlugin = DEFAULT_ACTIONS
    """The whole action set: a table of actions, or `module:name` of a function that returns one."""
    induce: bool = False
    """Find each kind's actions in worked examples and the model's own right rollouts, in place of
    `actions`. Each kind gets one tree. Kinds are found by wording if the data names none."""
    tree: Literal["problem", "kind"] = "problem"
    """A tree for each seed problem, or one for each kind of problem."""
    reward: Literal["agreement", "verifier"] = "agreement"
    """What a trace earns. The verifier's verdict with tree = "kind"."""
    validation: int = Field(default=0, ge=0)
    """On how many seeds of a kind a template must beat the unguided model; 16 by kind."""

    @property
    def needs_answers(self) -> bool:
        return self.reward == "verifier" or self.validation > 0

    @model_validator(mode="before")
    @classmethod
    def _defaults_by_kind(cls, values: Any) -> Any:
        if isinstance(values, Mapping) and values.get("induce"):
            values = {**_INDUCED, **values}
        if isinstance(values, Mapping) and values.get("tree") == "kind":
            values = {"reward": "verifier", "validation": 16, **values}
        return values

    @model_validator(mode="after")
    def _check_by_kind(self) -> Self:
        if self.tree == "kind" and not (self.validation and self.reward == "verifier"):
            raise ValueError('tree = "kind" needs reward = "verifier" and a validation above 0.')
        if self.induce and self.tree != "kind":
            raise ValueError('induce = true needs tree = "kind".')
        return self
