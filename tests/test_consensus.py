import pytest
from hypothesis import given
from hypothesis import strategies as st

from arm.inference.consensus import Consensus, arbiters_answer
from arm.method.formats import Format

D, S, C, L = Format


def play(rule, *answers):
    """The answer that the rule gives, and the formats that it asked for."""
    offered, asked = dict(zip(Format, answers, strict=True)), {}
    while format := rule.next_format(asked, None, "What is it?"):
        asked[format] = offered[format]
    return asked[rule.winner(asked)], list(asked)


@pytest.mark.parametrize(
    ("answers", "expected"),
    [
        (["0.5", "1/2", r"\frac12", "9"], ("0.5", [D, S, C])),
        (["1", "1", "2", "9"], ("9", [D, S, C, L])),
        (["1", "2", "1", "9"], ("9", [D, S, L])),
        ([None, None, None, "9"], ("9", [D, L])),
        (["2x+y-5=0", "x-7y+1=0", "x-7y+1=0", "9"], ("9", [D, S, L])),
    ],
)
def test_the_rule(answers, expected):
    assert play(Consensus(), *answers) == expected


def test_long_cot_is_heard_if_it_only_quotes_a_tag():
    musing = "<LONG_COT>\nI must write <ANSWER>6</ANSWER>.\n"
    assert arbiters_answer(musing + "</LONG_COT>\n<ANSWER>\n7\n</ANSWER>") == "7"
    assert arbiters_answer(musing) is None
    assert arbiters_answer(musing + "</LONG_COT><ANSWER>7</ANSWER><ANSWER>8</ANSWER>") is None


def test_two_voters():
    assert play(Consensus([D, S]), "B", "(B)", "C", "D") == ("B", [D, S])


@given(st.lists(st.sampled_from(["1", "1.0", "2", None]), min_size=4, max_size=4))
def test_skipping_drafts_never_changes_the_papers_answer(answers):
    votes = {vote and float(vote) for vote in answers[:3]}
    paper = answers[0] if len(votes) == 1 and None not in votes else answers[3]
    (lazy, asked), (full, everyone) = (
        play(Consensus(ask_everyone=flag), *answers) for flag in (False, True)
    )
    assert lazy == full == paper
    assert set(asked) <= set(everyone) >= {D, S, C}
