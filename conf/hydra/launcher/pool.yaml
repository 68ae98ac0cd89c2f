# Runs a multirun's jobs side by side on this machine's GPUs. Without a GPU they run in turn.
_target_: groundtell.tasks.multirun.pool.Pool
n_jobs: null # runs at once; by default as many as memory and cores allow
gpus_per_run: null # by default trainer.devices
gb_per_run: null # of a GPU's memory; by default 5 and the size of the corpus
