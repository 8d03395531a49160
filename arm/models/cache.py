"""A cache of keys and values that grows in place."""

from typing import Any

import torch
from torch.nn.functional import pad
from transformers import DynamicCache, DynamicLayer

SPARE_TOKENS = 16


class _RoomyLayer(DynamicLayer):
    """The stock layer copies all that it holds at every token. This one leaves room for more."""

    keys: torch.Tensor
    values: torch.Tensor
    _buffers: tuple[torch.Tensor, ...] = ()  # `keys` and `values` are their beginnings

    def update(self, keys: torch.Tensor, values: torch.Tensor, *_: Any, **__: Any) -> Any:
        if not (held := self.get_seq_length()):
            return super().update(keys, values)
        end = held + keys.shape[2]
        if not self._buffers or self._buffers[0].shape[2] < end:
            room = (0, 0, 0, end - held + SPARE_TOKENS)
            self._buffers = tuple(pad(states, room) for states in (self.keys, self.values))
        for buffer, new in zip(self._buffers, (keys, values), strict=True):
            buffer[:, :, held:end] = new
        self.keys, self.values = (buffer[:, :, :end] for buffer in self._buffers)
        return self.keys, self.values

    def reorder_cache(self, rows: Any) -> None:
        self._buffers = ()
        super().reorder_cache(rows)


def roomy_cache() -> DynamicCache:
    """Whoever replaces a layer's `keys` or `values` must then call its `reorder_cache`."""
    cache = DynamicCache()  # without a config, it keeps the keys that left a sliding window too
    cache.layer_class_to_replicate = _RoomyLayer
    return cache
