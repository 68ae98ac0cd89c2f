objects: 500 # N, drawn from each process's part of the batch
include_unk: false # whether unlabelled objects take part, as one more class
