# Every recipe key of release 1.
model: runs/finished/sft/model
output_dir: runs/keys
seed: 1
system_prompt: null
kind: math
data_dir: null
accelerate: null
num_processes: 1
data:
  questions:
    path: mine.csv
    name: mine
    config: []
    split: null
    columns:
      {question: question, answer: answer, solution: null, index: null, options: [], rationale: null, id: null}
    kind: math
    difficulty: easy
    system_prompt: null
    limit: 100
    open_form: false
  shares: {sft: 0.4, rl: 0.3, test: 0.3}
  sft: {path: "chains-easy:train", limit: 4}
  rationales: []
  rl: {path: "chains-medium:train", limit: 4}
  exclude: chains-hard
  teachers:
    default: &teacher
      model: stand-in
      base_url: http://127.0.0.1:1/v1
      api_key_env: TEACHER_KEY
      prompt: null
      max_tokens: 100
      temperature: 0.5
      timeout: 10
      extra_body: {top_k: 5}
      backend_options: {}
    short_cot: *teacher
    code: *teacher
    long_cot: *teacher
  attempts: 2
  concurrency: 2
  complete_only: false
  max_characters: 1000
  validation_share: 0.1
sft:
  lora: {r: 4}
  max_steps: 3
grpo:
  lora: {r: 4}
  objective: routed
  decay: false
  token_price: 0.1
  run_code: true
  max_prompt_length: 60
  max_steps: 5
eval:
  tasks: chains-easy
  modes: [adaptive, consensus]
  sft_modes: [direct]
  token_budget: [10]
  k: 2
  limit: 4
  data_dir: null
  kind: math
  lenient: false
  voters: [direct, code]
  full_consensus: true
  run_code: true
  backend: transformers
  base_url: null
  backend_options: {batch_size: 4}
  system_prompt: null
  temperature: 0.5
  top_p: 0.9
  max_tokens: 48
  seed: 3
