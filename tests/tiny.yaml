# The smallest run that learns the four layouts. vLLM needs heads of 32 or more.
model:
  model_type: llama
  hidden_size: 64
  intermediate_size: 128
  num_hidden_layers: 2
  num_attention_heads: 2
  num_key_value_heads: 2
  max_position_embeddings: 128
  tie_word_embeddings: true
data:
  sft: {path: "chains-easy:train", limit: 120}
  rl: {path: "chains-easy:train", limit: 8}
sft:
  max_steps: 400 # with fewer, a CPU's rounding decides whether every greedy reply is valid
  per_device_train_batch_size: 12
  learning_rate: 4e-3
  disable_tqdm: true
grpo:
  max_steps: 2
  per_device_train_batch_size: 8
  gradient_accumulation_steps: 2
  learning_rate: 1e-4
  max_completion_length: 40
  use_vllm: false
  disable_tqdm: true
eval:
  tasks: chains-easy
  limit: 12
  modes: [adaptive, direct, long_cot]
  max_tokens: 48
  backend: transformers
