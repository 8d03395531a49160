"""Whether answers agree with each other. No gold takes part."""

from arm.grading import MAX_EXTRA_CHARACTERS, is_correct


def agree(first: str | None, second: str | None, kind: str | None, question: str) -> bool:
    """Whether two answers are equivalent. A missing answer agrees with nothing."""
    if not first or not second or len(second) > MAX_EXTRA_CHARACTERS:
        return False
    return is_correct(first, second, kind, question)


def majority(answers: list[str | None], kind: str | None, question: str) -> int | None:
    """The index of the answer that most others agree with, the earliest in a tie."""
    votes: dict[int, int] = {}
    for index, answer in enumerate(answers):
        if answer:
            leader = next((i for i in votes if agree(answer, answers[i], kind, question)), index)
            votes[leader] = votes.get(leader, 0) + 1
    return max(votes, key=votes.__getitem__, default=None)
