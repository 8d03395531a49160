# The American Invitational Mathematics Examination of 2025
version: 1
path: math-ai/aime25
splits: {test: test}
columns: {question: problem, answer: answer}
local: AIME2025/AIME2025_{split}.jsonl
kind: math
difficulty: hard
