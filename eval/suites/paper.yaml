# The paper's seven benchmarks, with its difficulty groups.
version: 1
tasks:
  csqa: easy
  obqa: easy
  gsm8k: medium
  math: medium
  svamp: medium
  bbh: medium
  aime25: hard
