# @package _global_
# The field's baseline over regions.
defaults:
  - parts/optimisation@_global_
  - _self_
  - override /scheduler: warm_up

family: ${size.transformer}
model:
  _target_: groundtell.lightning_modules.transformer.TransformerModule
  hidden_size: ${family.hidden_size}
  heads: ${family.heads}
  feed_forward_size: ${family.feed_forward_size}
  encoder_layers: ${family.encoder_layers}
  decoder_layers: ${family.decoder_layers}
  dropout: ${family.dropout}
  region_dropout: ${family.region_dropout}
