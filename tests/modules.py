"""A tiny module for each network class, for checks that need no command line, which is slower."""

import torch
from pytorch_lightning import Trainer

from groundtell.lightning_modules import rivals
from groundtell.lightning_modules.captioner import CaptionerModule
from groundtell.lightning_modules.gvd_cvae import GvdCvaeModule, GvdCvaePlusModule
from groundtell.lightning_modules.transformer import LatentTransformerModule, TransformerModule
from groundtell.lightning_modules.updown import UpDownModule
from groundtell.networks.sub_gc import SubGc

_LSTM = {"hidden_size": 16, "embedding_size": 8, "attention_size": 8, "dropout": 0.0}
_GVD = _LSTM | {"appearance_size": 16, "location_size": 4}
_CVAE = _GVD | {"decoder_evidence": 1.5, "quick_dropout": True}
_GROUNDABLE = {"clipped_words": "groundable", "latent_words": "groundable", "predict_by": "mean"}
_LAYERS = {"hidden_size": 16, "heads": 2, "feed_forward_size": 16, "encoder_layers": 1}
_LAYERS |= {"decoder_layers": 1, "dropout": 0.0, "region_dropout": 0.0}
_OBJECT_LOSSES = {
    name: {"function": f"groundtell.objectives.object_terms.{name}"}
    for name in ("cluster", "perceptual")
}
# With its usual ε, Adam turns the rounding of a gradient that should be zero into a whole step.
STEADY = {"optimizer": {"_target_": "torch.optim.Adam", "eps": 1e-3}}
# Each has its class, its network's settings, and any training keys. None draws a sample.
MODULES = {
    "butd": (rivals.ButdModule, _LSTM, {}),
    "cyclical": (rivals.CyclicalModule, _GVD | {"encoder": "gvd"}, {}),
    "dpa": (rivals.DpaModule, _LSTM | {"prophet_trains": "itself"}, {}),
    "gvd": (rivals.GvdSupervisedModule, _GVD | {"self_attention": True, "class_evidence": 2}, {}),
    "gvd_cvae": (
        GvdCvaeModule,
        _CVAE | _GROUNDABLE | {"estimator": "exact", "posterior_evidence": 2.5},
        {},
    ),
    "gvd_cvae_plus": (GvdCvaePlusModule, _CVAE | {"prior_share": 0.25}, {}),
    "latent_transformer": (LatentTransformerModule, _LAYERS | {"attention_size": 8}, {}),
    "pos_scan": (rivals.PosScanModule, _LSTM, {}),
    "pos_scan_matcher": (rivals.PosScanModule, _LSTM, {"in_first_stage": True}),
    "sub_gc": (CaptionerModule, _LSTM | {"network_class": SubGc, "sub_graphs": 1}, {}),
    "transformer": (TransformerModule, _LAYERS, {}),
    "updown": (UpDownModule, _LSTM | {"object_size": 16}, {"losses": {"terms": _OBJECT_LOSSES}}),
}


def trained(name, data, config=None, **options):
    """The module after one epoch, and its trainer. `options` go to that."""
    kind, settings, keys = MODULES[name]
    keys = keys | (config or {})
    torch.manual_seed(0)
    module = kind(data.info, {"optim": {"lr": 3e-3}, "data": {"max_words": 5}, **keys}, **settings)
    if kind is rivals.PosScanModule:  # each of its stages leaves a part idle
        module.freeze_idle(data.sample_batch())
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    quiet |= {"enable_model_summary": False, "limit_val_batches": 0, "accelerator": "cpu"}
    trainer = Trainer(max_epochs=1, use_distributed_sampler=False, **quiet | options)
    trainer.fit(module, data)
    return module, trainer
