import pytest
import torch
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file
from transformers import AutoConfig

from arm.models.families import model_class
from arm.training.choice.head_row import add_row
from arm.training.export.merge import merged_model
from tests.families import save_family

TOKEN, TWIN, IDS = 5, 6, torch.tensor([[1, 5, 2, 3]])


def load(folder):
    return model_class(AutoConfig.from_pretrained(folder)).from_pretrained(folder, dtype="float32")


def with_a_lifted_token(start, **lora):
    model = get_peft_model(start, LoraConfig(**{"target_modules": ["up_proj"]} | lora))
    add_row(model, TOKEN)
    optimizer = torch.optim.Adam(model.parameters(), lr=4e-4)
    for _ in range(5):
        optimizer.zero_grad()
        model(IDS).logits.log_softmax(dim=2)[0, -1, TOKEN].neg().backward()
        optimizer.step()
    return model


@pytest.mark.parametrize("lora", [{}, {"use_rslora": True}, {"target_modules": r".*\.up_proj"}])
def test_a_token_is_lifted_without_one_that_has_the_same_row(tmp_path, lora):
    start = load(save_family("qwen2.5", tmp_path))
    start.lm_head.weight.data[TWIN] = start.lm_head.weight.data[TOKEN]
    before = start(IDS).logits[0, -1]
    model = with_a_lifted_token(start, **lora)
    lifted = model(IDS).logits[0, -1] - before
    assert lifted[TOKEN] > 1 and abs(lifted[TWIN]) < 0.05 * lifted[TOKEN]
    with model.disable_adapter():
        assert model(IDS).logits[0, -1].equal(before)


@pytest.mark.filterwarnings("ignore:.*tie_word_embeddings")
@pytest.mark.parametrize("family", ["qwen2.5", "gemma3", "qwen3"])
def test_the_export_has_the_row_and_keeps_tied_embeddings_as_they_were(tmp_path, family):
    base = save_family(family, tmp_path / "base")
    model = with_a_lifted_token(load(base))
    model.save_pretrained(tmp_path / "adapter")
    assert all("lora_" in key for key in load_file(tmp_path / "adapter/adapter_model.safetensors"))

    merged_model(base, tmp_path / "adapter", dtype="float32").save_pretrained(tmp_path / "merged")
    merged = load(tmp_path / "merged")
    assert merged.get_input_embeddings().weight.equal(load(base).get_input_embeddings().weight)
    torch.testing.assert_close(merged(IDS).logits, model(IDS).logits, atol=1e-4, rtol=0)
