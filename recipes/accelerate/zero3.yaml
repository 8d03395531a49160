# The weights are sharded too. The paper's setting for SFT.
compute_environment: LOCAL_MACHINE
distributed_type: DEEPSPEED
num_machines: 1
mixed_precision: bf16
deepspeed_config:
  zero_stage: 3
  offload_optimizer_device: none
  offload_param_device: none
  zero3_init_flag: true
  zero3_save_16bit_model: true
  deepspeed_multinode_launcher: standard
