"""The exact KL term, against plain passes over single rows."""

from copy import deepcopy
from types import SimpleNamespace

import pytest
import torch
import transformers

from arm.models.chat import Fork
from arm.training import holding
from tests.families import TEXT

BLOCK, THINK = [5, 6, 7], [5, 8]
PROMPTS, REPLIES = [[1, 2, 3], [4]], [[*BLOCK, 9], [*THINK, 10, 11, 12, 13]]


def divergence(start, now):
    batch = {
        "prompt_ids": torch.tensor([[1, 2, 3], [0, 0, 4]]),
        "completion_ids": torch.tensor([[*REPLIES[0], 0, 0, 0], [*REPLIES[1], 0]]),
    }
    batch |= {key.replace("ids", "mask"): (ids > 0).long() for key, ids in batch.items()}
    openings = SimpleNamespace(fork=Fork(position=1, no_think=6, is_open=False))
    trainer = SimpleNamespace(ref_model=start, choice=SimpleNamespace(openings=openings))
    batch |= holding.columns(batch, [BLOCK, THINK], BLOCK)
    return holding.text_divergence(trainer, now, batch).item()


def random_model(seed):
    torch.manual_seed(seed)
    keys = TEXT | {"vocab_size": 16, "head_dim": 8, "initializer_range": 0.3}
    return transformers.Qwen3ForCausalLM(transformers.Qwen3Config(**keys))


def test_it_is_the_mean_over_all_tokens_but_the_empty_block():
    start, now, terms = random_model(0), random_model(1), []
    for row, place in [(0, 3), *((1, place) for place in range(6))]:
        ids = torch.tensor([PROMPTS[row] + REPLIES[row][:place]])
        allowed = [token for token in range(16) if (place, token) != (1, 6)]
        p, q = (model(ids).logits[0, -1, allowed].softmax(dim=0) for model in (start, now))
        terms.append((p * (p / q).log()).sum().item())
    assert divergence(start, now) == pytest.approx(sum(terms) / 7, rel=1e-4)


def test_a_changed_choice_costs_nothing():
    def skip_more(_, __, keywords, output):
        output.logits[:, keywords["logits_to_keep"] == 3, 6] += 10

    now = deepcopy(start := random_model(0))
    now.register_forward_hook(skip_more, with_kwargs=True)
    assert divergence(start, now) == pytest.approx(0, abs=1e-6)
