# Built in: sums modulo 5, with no download. See arm/tasks/chains.py.
version: 1
path: builtin:chains
splits: {test: test, train: train}
kind: math
difficulty: medium
