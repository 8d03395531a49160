# Optimiser state and gradients are sharded across the GPUs.
compute_environment: LOCAL_MACHINE
distributed_type: DEEPSPEED
num_machines: 1
mixed_precision: bf16
deepspeed_config:
  zero_stage: 2
  offload_optimizer_device: none
  offload_param_device: none
  zero3_init_flag: false
  zero3_save_16bit_model: false
  deepspeed_multinode_launcher: standard
