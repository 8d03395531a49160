# Each objective for `demo`, at its best for 85,000 rollout tokens. docs/results.md has the method.
grpo:
  grpo: {objective: grpo, per_device_train_batch_size: 64, learning_rate: 3e-4}
ada_grpo:
  grpo: {objective: ada_grpo, per_device_train_batch_size: 24, learning_rate: 1.5e-4}
arm2:
  grpo: {objective: arm2, per_device_train_batch_size: 24, learning_rate: 3e-4}
length_penalty:
  grpo: {objective: length_penalty, per_device_train_batch_size: 64, learning_rate: 6e-4}
routed:
  recipe: demo-routed
