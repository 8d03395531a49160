# Every GPU holds the whole model. For LoRA, and for models up to about 1.5B.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_machines: 1
mixed_precision: bf16
