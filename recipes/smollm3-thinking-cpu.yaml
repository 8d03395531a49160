# Teaches SmolLM3-3B when to stop thinking, on two CPU cores with 20 GB, in a few hours.
# It is much quicker to measure at a llama-server: give `--choice.sampling.base_url`, and
# `--choice.sampling.backend_options.tokenizer`.
model: HuggingFaceTB/SmolLM3-3B
formats: thinking
# Under most other short system prompts, this model does not think at all.
system_prompt: 'Reason inside <think> tags first. Put the final answer in \boxed{}.'

data:
  rl:
    - {path: "svamp:train", limit: 8}
    - {path: "gsm8k:train", limit: 8}
    - {path: "obqa:train", limit: 8}

choice:
  early_exit: true
  sampling: {temperature: 0.6, top_p: 0.95, max_tokens: 1536}
  lora: {r: 16, lora_alpha: 32}
  top_layers: 1
  per_device_train_batch_size: 4
  learning_rate: 4e-4
  beta: 25
  logging_steps: 1
  save_steps: 1

eval: null
