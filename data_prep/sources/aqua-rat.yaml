# AQuA-RAT (Ling et al., 2017): algebra word problems with five options and a human-written rationale.
version: 1
path: deepmind/aqua_rat
config: raw
splits: {train: train, validation: validation, test: test}
columns: {question: question, options: options, answer: correct, rationale: rationale}
