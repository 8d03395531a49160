# MATH (Hendrycks et al., 2021). The gold is the last box of the solution.
version: 1
path: EleutherAI/hendrycks_math
config: [algebra, counting_and_probability, geometry, intermediate_algebra, number_theory, prealgebra, precalculus]
splits: {test: test, train: train}
columns: {question: problem, solution: solution}
local: MATH/MATH_{split}.jsonl
kind: math
difficulty: medium
