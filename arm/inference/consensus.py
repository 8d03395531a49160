"""The consensus rule: if the voters all agree, theirs is the answer; otherwise Long CoT decides.

It generates nothing itself, so the same rule runs on a live model and on stored completions.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from arm.grading import agree
from arm.method.formats import PAPER_VOTERS, Format, answer_after_reasoning


@dataclass(frozen=True)
class Consensus:
    voters: Sequence[Format] = PAPER_VOTERS
    # The paper asks every voter, even when one has already broken the agreement.
    ask_everyone: bool = False

    def next_format(
        self, answers: Mapping[Format, str | None], kind: str | None, question: str
    ) -> Format | None:
        """The format to draft next, given the answers so far, or None when the rule has decided."""
        votes = [answers[voter] for voter in self.voters if voter in answers]
        united = all(votes) and all(agree(vote, votes[0], kind, question) for vote in votes[1:])
        if len(votes) < len(self.voters) and (united or self.ask_everyone):
            return self.voters[len(votes)]
        return None if united or Format.LONG_COT in answers else Format.LONG_COT

    def winner(self, answers: Mapping[Format, str | None]) -> Format:
        """The draft that gives the reply, once `next_format` is None."""
        return Format.LONG_COT if Format.LONG_COT in answers else self.voters[0]


def arbiters_answer(long_cot: str) -> str | None:
    """Nothing comes after Long CoT, so it is heard even if it mused about the tags on the way."""
    return answer_after_reasoning(long_cot, Format.LONG_COT)
