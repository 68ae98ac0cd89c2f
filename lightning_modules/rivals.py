"""The systems that GVD-CVAE's main table compares with."""

from collections.abc import Mapping
from typing import Any

from groundtell.data.batch import AnnotatedBatch, Sentences
from groundtell.data.info import CorpusInfo
from groundtell.lightning_modules.captioner import CaptionerModule
from groundtell.networks.butd import Butd
from groundtell.networks.captioner import Terms
from groundtell.networks.cyclical import Cyclical
from groundtell.networks.dpa import Dpa
from groundtell.networks.gvd import Gvd
from groundtell.networks.pos_scan import PosScan
from groundtell.settings import NotNegative


class ButdModule(CaptionerModule):
    network_class = Butd


class GvdModule(CaptionerModule):
    network_class = Gvd


class GvdSupervisedModule(GvdModule):
    """GVD with losses on the ground-truth boxes.

    Args:
        box_weight: The weight of each loss on ground-truth boxes.
    """

    network: Gvd
    needs_annotations = replayable = True

    def __init__(
        self,
        info: CorpusInfo,
        config: Mapping[str, Any] | None = None,
        box_weight: NotNegative = 0.1,
        **settings: Any,
    ) -> None:
        super().__init__(info, config, **settings)
        self.box_weight = box_weight

    def network_terms(self, images: Any, sentences: Sentences, batch: AnnotatedBatch) -> Terms:
        return self.network.loss_terms(images, sentences, batch.targets)

    def term_weights(self) -> Mapping[str, float]:
        supervised = dict.fromkeys(("attention", "grounding", "classification"), self.box_weight)
        return {**super().term_weights(), **supervised}


class CyclicalModule(CaptionerModule):
    network_class, replayable = Cyclical, True

    def term_weights(self) -> Mapping[str, float]:
        halves = dict.fromkeys(("cross_entropy", "reconstruction"), 0.5)
        return {**super().term_weights(), **({} if self.network.in_first_stage else halves)}


class _GuidedAttentionModule(CaptionerModule):
    """Adds a loss that pulls the attention towards a guide.

    Args:
        attention_weight: The weight of the loss on attention; by default the published one.
    """

    published_weight: float
    replayable = True

    def __init__(
        self,
        info: CorpusInfo,
        config: Mapping[str, Any] | None = None,
        attention_weight: NotNegative | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(info, config, **settings)
        self.attention_weight = (
            self.published_weight if attention_weight is None else attention_weight
        )

    def term_weights(self) -> Mapping[str, float]:
        return {**super().term_weights(), "attention": self.attention_weight}


class DpaModule(_GuidedAttentionModule):
    network_class = Dpa
    published_weight = 0.01


class PosScanModule(_GuidedAttentionModule):
    network_class, replayable = PosScan, True
    published_weight = 0.1

    def divides_batches(self) -> bool:
        return not self.network.in_first_stage  # the matcher's negatives are the whole batch
