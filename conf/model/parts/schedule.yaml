# @package _global_
# What every model takes from its family's entry in conf/size.
patience: ${family.patience} # epochs without a gain
optim:
  lr: ${family.lr}
  decay: ${family.decay}
  decay_every: ${family.decay_every}
  decay_unit: ${family.decay_unit} # epoch or step
trainer:
  max_epochs: ${family.epochs}
  gradient_clip_val: ${family.gradient_clip}
model:
  hidden_size: ${family.hidden_size}
  embedding_size: ${family.embedding_size}
  attention_size: ${family.attention_size}
  dropout: ${family.dropout}
