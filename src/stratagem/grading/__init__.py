"""One grader for training, search, voting and evaluation."""

from stratagem.grading.extraction import extract_answer
from stratagem.grading.grader import Grader, Verdict
from stratagem.grading.rewards import Reward, load_reward
from stratagem.grading.voting import Vote

__all__ = ["Grader", "Reward", "Verdict", "Vote", "extract_answer", "load_reward"]
