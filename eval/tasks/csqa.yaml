# CommonsenseQA (Talmor et al., 2019). Its test answers are private, so the paper tests on validation.
version: 1
path: tau/commonsense_qa
splits: {test: validation, train: train}
columns: {question: question, options: choices, answer: answerKey}
local: csqa/csqa_{split}.jsonl
kind: choice
difficulty: easy
