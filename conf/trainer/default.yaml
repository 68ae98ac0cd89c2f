# Any argument of Lightning's Trainer may be set here, listed or not.
accelerator: auto
devices: 1
precision: auto # trains in bf16-mixed on a GPU that has it, and else in 32
num_sanity_val_steps: 0
log_every_n_steps: 25
enable_model_summary: false
