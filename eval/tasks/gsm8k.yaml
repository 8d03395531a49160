# GSM8K (Cobbe et al., 2021). The gold follows `####`, and the text before it serves as Short CoT.
version: 1
path: openai/gsm8k
config: main
splits: {test: test, train: train}
local: gsm8k/gsm8k_{split}.jsonl
kind: math
difficulty: medium
