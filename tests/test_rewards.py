import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

import arm
from arm.method import rewards
from arm.method.formats import Format

D, S, C, L = Format
groups = st.lists(st.sampled_from([*Format, None]), min_size=2, max_size=16)


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        (0, [4, 4 / 3, 4 / 3, 4 / 3]),
        (25, [3.560660, 1.284518, 1.284518, 1.284518]),  # (1 + cos 45°) / 2 = 0.853553
        (50, [2.5, 7 / 6, 7 / 6, 7 / 6]),
        (100, [1, 1, 1, 1]),
        (130, [1, 1, 1, 1]),
    ],
)
def test_weights_follow_the_equation(step, expected):
    assert arm.diversity_weights([D, L, L, L], step, 100) == approx(expected)


def test_no_format_is_a_class_and_names_are_formats():
    assert arm.diversity_weights([None, None, "code", C], 0, 0) == [2, 2, 2, 2]


def test_advantages_follow_the_equation():
    # The mean is 5/3, and the sample variance (49 + 1 + 1 + 25) / 9 / 3.
    expected = [deviation / math.sqrt(76 / 27) for deviation in (7 / 3, -1 / 3, -1 / 3, -5 / 3)]
    assert rewards.group_advantages([4, 4 / 3, 4 / 3, 0]) == approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    "group", [[0] * 4, [1] * 4, [1, math.nan, 1], [math.nan] * 2, [1], [0.1 + 0.2, 0.3]]
)
def test_no_signal_is_exactly_no_advantage(group):
    assert rewards.group_advantages(group) == [0] * len(group)


def test_two_equally_common_formats_get_no_advantage_mid_decay():
    assert rewards.group_advantages(arm.diversity_weights([D] * 3 + [L] * 3, 37, 100)) == [0] * 6


def test_an_unscored_rollout_is_neither_a_zero_nor_poison():
    assert rewards.group_advantages([1, math.nan, 0]) == approx(
        [0.5**0.5, 0, -(0.5**0.5)], rel=1e-5
    )


@given(groups, st.integers(0, 99))
def test_rarer_formats_weigh_more_and_weights_decay(formats, step):
    now, later = (arm.diversity_weights(formats, t, 100) for t in (step, step + 1))
    assert all(1 <= b <= a <= len(formats) for a, b in zip(now, later, strict=True))
    by_count = sorted(zip(map(formats.count, formats), now, strict=True))
    assert [weight for _, weight in by_count] == sorted(now, reverse=True)


@given(st.lists(st.floats(0, 8), min_size=2, max_size=16))
def test_advantages_sum_to_zero_and_are_bounded(group):
    advantages = rewards.group_advantages(group)
    assert sum(advantages) == approx(0, abs=1e-6)
    assert max(map(abs, advantages)) <= math.sqrt(len(group))


def test_routed_text_competes_within_its_format():
    advantages = rewards.within_format_advantages([1, 0, 1, 1, 0, 0, 1, 1], [*Format] * 2)
    assert advantages == approx([0.5**0.5, 0, 0, 0, -(0.5**0.5), 0, 0, 0], rel=1e-5)


def test_only_right_answers_pay_for_tokens():
    utilities = rewards.format_utilities(
        [1, 0, 1, 1, 0, 0, 1, 1], [*Format] * 2, [10, 20, 50, 100] * 2, 0.2
    )
    assert utilities == approx([0.49, 0, 0.9, 0.8])


@given(
    st.lists(st.floats(0, 1), min_size=4, max_size=4),
    st.lists(st.floats(-20, -2), min_size=4, max_size=4),
    st.floats(0, 1),
)
def test_tag_advantages_are_the_gradient_of_the_routing_objective(utilities, logprobs, decay):
    log_p = torch.tensor(logprobs, dtype=torch.float64, requires_grad=True)
    objective = log_p.softmax(0) @ log_p.new_tensor(utilities)
    objective += decay * rewards.EXPLORATION * log_p.log_softmax(0).mean()
    (objective + rewards.TAG_MASS * log_p.logsumexp(0)).backward()
    assert rewards.tag_advantages(utilities, logprobs, decay) == approx(
        log_p.grad.tolist(), abs=1e-9
    )
