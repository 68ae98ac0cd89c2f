"""What all captioners share under Lightning: the steps, the optimiser and the checkpoint."""

from collections.abc import Mapping
from functools import partial
from typing import Any, ClassVar

import torch
from hydra.utils import get_method
from pytorch_lightning import LightningModule
from torch import Tensor

from groundtell import checkpoint
from groundtell.batch import Batch
from groundtell.info import CorpusInfo
from groundtell.networks.captioner import Captioner, Encoded
from groundtell.objectives.object_terms import ObjectTerms
from groundtell.prediction import predict


def _object_terms(
    info: CorpusInfo, terms: Mapping[str, Any], objects: int, include_unk: bool
) -> ObjectTerms:
    functions = {
        name: partial(
            get_method(term["function"]),
            **{key: value for key, value in term.items() if key not in ("function", "weight")},
        )
        for name, term in terms.items()
    }
    return ObjectTerms(info, functions, objects, include_unk)


class EvaluatedModule(LightningModule):
    """Its evaluation steps return predictions, which the callbacks score."""

    def __init__(self, network: Captioner[Any], beam_size: int, max_words: int) -> None:
        super().__init__()
        self.network, self.beam_size, self.max_words = network, beam_size, max_words

    def validation_step(self, batch: Batch, batch_idx: int) -> dict[str, Any]:
        images = self.network.encode(batch.regions)
        predictions = predict(self.network, images, batch, self.beam_size, self.max_words)
        return {"images": images, "predictions": predictions}

    def test_step(self, batch: Batch, batch_idx: int) -> dict[str, Any]:
        return self.validation_step(batch, batch_idx)


class CaptionerModule(EvaluatedModule):
    network_class: ClassVar[type[Captioner[Any]]]

    def __init__(self, info: CorpusInfo, config: Mapping[str, Any], **settings: Any) -> None:
        """`settings` go to the network. Of `config`, which the checkpoint stores, this reads
        `optim`, `losses`, `beam_size` and `data.max_words`."""
        network = self.network_class(info, **settings)
        super().__init__(network, config["beam_size"], config["data"]["max_words"])
        self.info, self.config, self.settings = info, dict(config), settings
        losses = config.get("losses", {})
        self.object_weights = {name: t["weight"] for name, t in losses.get("terms", {}).items()}
        self.object_terms = _object_terms(info, **losses) if self.object_weights else None

    def term_weights(self) -> Mapping[str, float]:
        """The weight of each loss term that does not count once."""
        return self.object_weights

    def loss_terms(self, images: Encoded, batch: Batch) -> dict[str, Tensor]:
        sums = self.network.loss_terms(images, batch.sentences)
        terms = {name: total / batch.sentence_share for name, total in sums.items()}
        if self.object_terms is not None:
            labels, embedding = batch.regions.labels, self.network.embedding
            terms |= self.object_terms(images.objects, labels, images.mask, embedding)
        return terms

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        terms = self.loss_terms(self.network.encode(batch.regions), batch)
        weights = self.term_weights()
        loss = torch.stack([weights.get(name, 1.0) * term for name, term in terms.items()]).sum()
        logged = {f"train/{name}": term for name, term in {**terms, "loss": loss}.items()}
        self.log_dict(logged, batch_size=len(batch.ids))
        return loss

    def parameter_groups(self) -> list[dict[str, Any]]:
        return [{"params": list(self.parameters())}]

    def configure_optimizers(self) -> Any:
        optim = self.config["optim"]
        # Fused Adam unscales float16 gradients itself, too late for clipping.
        fused = self.device.type in ("cpu", "cuda") and self.trainer.precision != "16-mixed"
        adam = torch.optim.Adam(self.parameter_groups(), lr=optim["lr"], fused=fused)
        decay = torch.optim.lr_scheduler.StepLR(adam, optim["decay_every"], optim["decay"])
        schedule = {"scheduler": decay, "interval": optim["decay_unit"], "name": "train/lr"}
        return {"optimizer": adam, "lr_scheduler": schedule}

    def configure_gradient_clipping(
        self,
        optimizer: torch.optim.Optimizer,
        gradient_clip_val: float | None = None,
        gradient_clip_algorithm: str | None = None,
    ) -> None:
        # Lightning refuses to clip for a fused optimiser in mixed precision, even in bfloat16.
        if gradient_clip_val and gradient_clip_algorithm == "value":
            torch.nn.utils.clip_grad_value_(self.parameters(), gradient_clip_val)
        elif gradient_clip_val:
            torch.nn.utils.clip_grad_norm_(self.parameters(), gradient_clip_val)

    def on_save_checkpoint(self, stored: dict[str, Any]) -> None:
        stored[checkpoint.KEY] = checkpoint.header(
            self.network, self.settings, self.info, self.config
        )
