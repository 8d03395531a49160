# Figures from "ARM: Adaptive Reasoning Model" (Wu et al., arXiv:2505.20258). None was measured by us.
# Each is [accuracy %, tokens], for one sample at temperature 0.7, from Qwen2.5-7B.
base:      {csqa: [76.7, 64], obqa: [78.6, 83], gsm8k: [81.6, 156], math: [50.1, 376], svamp: [81.0, 99], bbh: [51.7, 182], aime25: [3.3, 767]}
sft:       {csqa: [80.8, 136], obqa: [81.2, 150], gsm8k: [54.4, 184], math: [30.4, 348], svamp: [76.0, 126], bbh: [48.2, 245], aime25: [0, 1239]}
grpo:      {csqa: [83.1, 491], obqa: [82.2, 651], gsm8k: [92.8, 739], math: [79.4, 1410], svamp: [93.7, 587], bbh: [64.3, 1133], aime25: [16.7, 3196]}
# ARM-7B, by mode
adaptive:  {csqa: [86.1, 136], obqa: [84.4, 159], gsm8k: [89.2, 305], math: [73.9, 889], svamp: [92.0, 218], bbh: [61.4, 401], aime25: [16.7, 3253]}
direct:    {csqa: [84.1, 10], obqa: [81.8, 10], gsm8k: [22.9, 11], math: [23.1, 13], svamp: [67.0, 11], bbh: [44.7, 21], aime25: [0, 12]}
short_cot: {csqa: [81.3, 33], obqa: [77.4, 35], gsm8k: [85.0, 124], math: [70.9, 633], svamp: [86.7, 66], bbh: [49.7, 101], aime25: [10.0, 2010]}
code:      {csqa: [84.4, 140], obqa: [81.6, 147], gsm8k: [84.2, 285], math: [65.9, 559], svamp: [88.3, 182], bbh: [57.9, 344], aime25: [10.0, 1821]}
long_cot:  {csqa: [84.0, 259], obqa: [87.4, 294], gsm8k: [91.8, 426], math: [77.2, 1220], svamp: [94.3, 340], bbh: [66.9, 660], aime25: [20.0, 4130]}
consensus: {csqa: [85.8, 228], obqa: [87.0, 260], gsm8k: [92.9, 777], math: [78.4, 2281], svamp: [95.7, 433], bbh: [66.4, 1039], aime25: [20.0, 7973]}
