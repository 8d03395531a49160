# School word problems at two levels. Their splits are sft, rl, validation and test.
version: 1
tasks:
  word-problems-one-step: one-step
  word-problems-multi-step: multi-step
