"""TRL's SFTTrainer, with a question's rows in one batch, where they share its prompt."""

import random
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain
from typing import Any

from torch.utils.data import Sampler
from trl import SFTTrainer

from arm.training import sharing


class SharingSFTTrainer(SFTTrainer):
    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self._shares = not self.padding_free and sharing.can_share(self.model, self.args)

    def compute_loss(self, model: Any, *arguments: Any, **keywords: Any) -> Any:
        model = sharing.Shared(model) if self._shares else model
        return super().compute_loss(model, *arguments, **keywords)

    def _get_train_sampler(self, train_dataset: Any = None) -> Any:
        if self._shares and self.args.train_sampling_strategy == "random":
            return _ByQuestion(self)
        return super()._get_train_sampler(train_dataset)


class _ByQuestion(Sampler[int]):
    """Shuffles questions, not rows. It reads the epoch from the trainer, so a resume keeps it."""

    def __init__(self, trainer: Any) -> None:
        self.trainer, rows_of = trainer, defaultdict(list)
        for index, row in enumerate(trainer.train_dataset):
            prompt = row["input_ids"][: row["labels"].count(sharing.NO_LABEL)]
            rows_of[hash(tuple(prompt))].append(index)
        self.questions = list(rows_of.values())

    def __len__(self) -> int:
        return sum(map(len, self.questions))

    def __iter__(self) -> Iterator[int]:
        args, epoch = self.trainer.args, int((self.trainer.state.epoch or 0) + 1e-9)
        seed = args.seed if args.data_seed is None else args.data_seed
        return chain(*random.Random(f"{seed} {epoch}").sample(self.questions, len(self.questions)))
