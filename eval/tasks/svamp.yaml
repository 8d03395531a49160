# SVAMP (Patel et al., 2021)
version: 1
path: ChilleD/SVAMP
splits: {test: test, train: train}
columns: {question: [Body, Question], answer: Answer}
local: SVAMP/SVAMP_{split}.jsonl
kind: math
difficulty: medium
