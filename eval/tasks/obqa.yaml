# OpenBookQA (Mihaylov et al., 2018)
version: 1
path: allenai/openbookqa
config: main
splits: {test: test, train: train}
columns: {question: question_stem, options: choices, answer: answerKey}
local: openbookqa/openbookqa_{split}.jsonl
kind: choice
difficulty: easy
