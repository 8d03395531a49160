# Objectives for `smollm2-360m`, at equal rollout tokens. docs/results.md has the command.
ada_grpo:
  grpo.objective: ada_grpo
length_penalty:
  grpo.objective: length_penalty
