# A pretrained model on school word problems, with no teacher: under two hours on two CPU cores.
model: HuggingFaceTB/SmolLM2-360M-Instruct
num_processes: 1

data:
  sft: word-problems:sft
  rl: word-problems:rl

sft:
  lora: {r: 16, lora_alpha: 32}
  num_train_epochs: 1
  per_device_train_batch_size: 2 # within 8 GB in float32 too
  gradient_accumulation_steps: 2
  train_sampling_strategy: group_by_length # a CPU pays for padding in full
  learning_rate: 6e-4
  logging_steps: 5
  save_steps: 20

grpo:
  lora: {r: 16, lora_alpha: 32}
  max_steps: 24
  num_generations: 8
  per_device_train_batch_size: 8 # a group, which shares its prompt
  gradient_accumulation_steps: 4 # 4 questions a step
  learning_rate: 2e-4
  beta: 0.0
  max_completion_length: 160
  use_vllm: false
  save_steps: 2

eval:
  tasks: word-problems
  modes: [adaptive, direct, short_cot, code, long_cot, consensus]
  sft_modes: [adaptive, direct, short_cot, code, long_cot] # `arm score` works out its consensus
  temperature: 0 # the best on the validation problems, for the baseline too
  max_tokens: 256
  backend: transformers
  backend_options: {batch_size: 64}
