# Objectives for `smollm2-360m`, at equal rollout tokens. docs/results.md has the command.
length_penalty:
  grpo.objective: length_penalty
  grpo.learning_rate: 1e-4
routed: &routed
  grpo.objective: routed
  grpo.objective_options: {replays: 2, train_text: false} # as long a run as the others'
  grpo.num_generations: 4
  grpo.gradient_accumulation_steps: 2 # 4 questions an update, as for the others
  grpo.steps_per_generation: 10
  grpo.max_steps: 25
routed_right_only:
  <<: *routed
  grpo.objective_options: {replays: 2, train_text: false, rehearse_wrong: false}
ada_grpo:
  grpo.objective: ada_grpo
