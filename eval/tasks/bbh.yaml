# BIG-Bench Hard (Suzgun et al., 2022). Its tasks differ in kind, so that is inferred row by row.
version: 1
path: SaylorTwift/bbh
splits: {test: test}
columns: {question: input, answer: target}
local: BBH/BBH_*_{split}.jsonl
difficulty: medium
config:
  - boolean_expressions
  - causal_judgement
  - date_understanding
  - disambiguation_qa
  - dyck_languages
  - formal_fallacies
  - geometric_shapes
  - hyperbaton
  - logical_deduction_five_objects
  - logical_deduction_seven_objects
  - logical_deduction_three_objects
  - movie_recommendation
  - multistep_arithmetic_two
  - navigate
  - object_counting
  - penguins_in_a_table
  - reasoning_about_colored_objects
  - ruin_names
  - salient_translation_error_detection
  - snarks
  - sports_understanding
  - temporal_sequences
  - tracking_shuffled_objects_five_objects
  - tracking_shuffled_objects_seven_objects
  - tracking_shuffled_objects_three_objects
  - web_of_lies
  - word_sorting
