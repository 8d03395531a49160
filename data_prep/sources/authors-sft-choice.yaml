# The multiple-choice part of the ARM authors' public SFT set: AQuA-RAT in four formats.
version: 1
path: https://raw.githubusercontent.com/TEAM-ARM/ARM/cee20536504036477a4ba435fa7ee21876a05f3d/LLaMA-Factory/data/sft_data/aqua_rat_multiple_choice.json
