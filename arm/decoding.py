"""Batched decoding with transformers, for replies whose lengths differ fifty-fold.

`model.generate` carries every row until the longest ends. Here a finished row leaves the batch, a
new one can join at any step, and rows with the same prompt share one pass over it.
"""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.nn.functional import pad
from transformers import DynamicCache, LlamaModel

# Prompts are read in pieces of about this many tokens, which bounds the memory for it.
_PREFILL_TOKENS = 8192
# transformers renamed this argument, in all models at once, within the versions that we support.
_CACHE_ARGUMENT = (
    "cache" if "cache" in inspect.signature(LlamaModel.forward).parameters else "past_key_values"
)


class Batch:
    """Rows being decoded together, padded on the left. `logits` is (rows, vocabulary)."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self.cache = DynamicCache()
        self.mask = torch.zeros(0, 0, dtype=torch.long, device=model.device)
        self.logits = torch.zeros(0, device=model.device)

    def __len__(self) -> int:
        return len(self.mask)

    @torch.no_grad()
    def join(self, prompts: Sequence[Sequence[int]]) -> None:
        """Add a row for each prompt, after the present rows."""
        distinct = sorted(set(map(tuple, prompts)), key=lambda prompt: (len(prompt), prompt))
        row_of = {prompt: len(self) + row for row, prompt in enumerate(distinct)}
        order = [*range(len(self)), *(row_of[tuple(prompt)] for prompt in prompts)]
        size = max(1, _PREFILL_TOKENS // len(distinct[-1]))
        for start in range(0, len(distinct), size):
            self._absorb(self._prefilled(distinct[start : start + size]))
        self.keep(order)

    def keep(self, rows: Sequence[int]) -> None:
        """Keep these rows, in this order."""
        index = torch.tensor(rows, dtype=torch.long, device=self.mask.device)
        first = int(self.mask[index].any(dim=0).long().argmax())
        self.mask, self.logits = self.mask[index, first:], self.logits[index]
        for layer in self._layers:
            kept = index.to(layer.keys.device)  # a large model's layers lie on several GPUs
            layer.keys, layer.values = layer.keys[kept, :, first:], layer.values[kept, :, first:]

    @torch.no_grad()
    def advance(self, tokens: torch.Tensor) -> None:
        """Give each row its next token."""
        self.mask = pad(self.mask, (0, 1), value=1)
        self._forward(tokens[:, None])

    @property
    def _layers(self) -> list[Any]:
        return list(self.cache.layers)

    def _forward(self, ids: torch.Tensor) -> None:
        positions = (self.mask.cumsum(dim=1) - 1).clamp(min=0)[:, -ids.shape[1] :]
        output = self.model(
            input_ids=ids,
            attention_mask=self.mask,
            position_ids=positions,
            use_cache=True,
            logits_to_keep=1,
            **{_CACHE_ARGUMENT: self.cache},
        )
        self.logits = output.logits[:, -1].float()

    def _prefilled(self, prompts: Sequence[tuple[int, ...]]) -> "Batch":
        batch, width, device = Batch(self.model), max(map(len, prompts)), self.mask.device
        ids = torch.tensor([(-1,) * (width - len(row)) + row for row in prompts], device=device)
        batch.mask = (ids >= 0).long()
        batch._forward(ids.clamp(min=0))
        return batch

    def _absorb(self, other: "Batch") -> None:
        if not len(self):
            self.cache, self.mask, self.logits = other.cache, other.mask, other.logits
            return
        width = max(self.mask.shape[1], other.mask.shape[1])
        self.mask = torch.cat([pad(b.mask, (width - b.mask.shape[1], 0)) for b in (self, other)])
        self.logits = torch.cat([self.logits, other.logits])

        def stack(*states: torch.Tensor) -> torch.Tensor:  # each is (rows, heads, tokens, size)
            return torch.cat([pad(state, (0, 0, width - state.shape[2], 0)) for state in states])

        for ours, theirs in zip(self._layers, other._layers, strict=True):
            ours.keys, ours.values = (
                stack(ours.keys, theirs.keys),
                stack(ours.values, theirs.values),
            )


def context_length(config: Any) -> int:
    return int(getattr(config.get_text_config(), "max_position_embeddings", 2**20))


def supports(config: Any) -> bool:
    """Whether all of a model's state is keys and values. Recurrent layers hold more."""
    layers = getattr(config.get_text_config(), "layer_types", None) or []
    return all(kind in ("full_attention", "sliding_attention") for kind in layers)


def sample(
    model: Any,
    prompts: Sequence[Sequence[int]],
    limits: Sequence[int],
    stop_ids: Sequence[int],
    choose: Callable[[torch.Tensor], torch.Tensor],
) -> list[list[int]]:
    """Continue each prompt to a stop token or its limit. `choose` maps logits to tokens."""
    batch = Batch(model)
    batch.join(prompts)
    completions: list[list[int]] = [[] for _ in prompts]
    running = list(range(len(prompts)))
    while True:
        tokens = choose(batch.logits)
        going = []
        for row, (index, token) in enumerate(zip(running, tokens.tolist(), strict=True)):
            completions[index].append(token)
            if token not in stop_ids and len(completions[index]) < limits[index]:
                going.append(row)
        if not going:
            return completions
        if len(going) < len(running):
            batch.keep(going)
            running, tokens = [running[row] for row in going], tokens[going]
        batch.advance(tokens)


def continuation_logprobs(
    model: Any,
    prompts: Sequence[Sequence[int]],
    continuations: Sequence[Sequence[int]],
    temperature: float = 1.0,
) -> list[float]:
    """log P(continuation | prompt) for each pair. Meant for short continuations, such as tags."""
    batch, length = Batch(model), max(map(len, continuations))
    batch.join(prompts)
    rows = [[*row, *[-1] * (length - len(row))] for row in continuations]
    total = torch.zeros(len(rows), device=model.device)
    for position, tokens in enumerate(torch.tensor(rows, device=model.device).T):
        logprobs = (batch.logits / temperature).log_softmax(dim=-1)
        total += logprobs.gather(1, tokens.clamp(min=0)[:, None])[:, 0] * (tokens >= 0)
        if position + 1 < length:
            batch.advance(tokens.clamp(min=0))
    return total.tolist()
