# The 500 MATH test questions of Lightman et al. (2023). Not one of the paper's seven.
version: 1
path: HuggingFaceH4/MATH-500
splits: {test: test}
columns: {question: problem, answer: answer}
local: MATH-500/MATH-500_{split}.jsonl
kind: math
difficulty: medium
