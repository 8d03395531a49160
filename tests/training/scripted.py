"""Trainers on rollouts that a test gives, and the gradients that they come to."""

import torch
from transformers import TrainerCallback

from arm.models.chat import Renderer


def replaying(model, texts):
    """A `rollout_func` that gives these completions, in this order."""
    renderer = Renderer.load(model)

    def rollouts(prompts, trainer):
        completions = [[*renderer.encode(text), renderer.stop_ids[0]] for text in texts]
        return {
            "prompt_ids": list(map(renderer.prompt_ids, prompts)),
            "completion_ids": completions,
            "logprobs": None,
        }

    return rollouts


class Gradients(TrainerCallback):
    """Of every update. A weight that took no part counts as 0."""

    def __init__(self):
        self.updates = []

    def on_pre_optimizer_step(self, args, state, control, model, **_):
        self.flat = flat_gradient(model)
        self.updates.append(self.flat)


def flat_gradient(model):
    trained = (parameter for parameter in model.parameters() if parameter.requires_grad)
    return torch.cat([(p * 0 if p.grad is None else p.grad).detach().flatten() for p in trained])


def assert_close(found, expected, tolerance=1e-4):
    assert expected.norm() > 1e-3
    assert (found - expected).norm() < tolerance * expected.norm()
