# After `arm run demo`: its Ada-GRPO beside two other objectives, from its SFT model.
grpo:
  grpo.objective: grpo
ada_grpo:
  output_dir: runs/demo
routed:
  recipe: demo-routed
