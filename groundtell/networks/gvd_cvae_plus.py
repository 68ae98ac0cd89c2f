"""Our grounder: GVD-CVAE on the exact marginal likelihood, which points by the word evidence."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn

from groundtell.data.batch import Regions, Sentences
from groundtell.data.info import CorpusInfo
from groundtell.networks.captioner import Reading
from groundtell.networks.evidence import WordEvidence
from groundtell.networks.gvd_cvae import GvdCvae
from groundtell.networks.latent import CvaeImages
from groundtell.networks.layers.prototypes import WordPrototypes
from groundtell.settings import BelowOne


class GvdCvaePlus(GvdCvae):
    """GVD-CVAE with further parts that each keep the word classifier additive.

    With a `prior_share` s, words point by the `tempered` alignment, which is proportional to
    exp(2.5 e[i, y]) (s p_i + (1 - s) / M). The prior p can favour a region, but rule none out.

    Args:
        context: The word's half of the logits also reads the prior's mean region.
        prototypes: Ties words to regions by their labels; null demands word evidence instead.
    """

    replayable = drops_images = True

    def __init__(
        self,
        info: CorpusInfo,
        *,
        prototypes: bool | None = True,
        context: bool = True,
        prior_share: BelowOne | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(info, **{"estimator": "marginal", **settings})
        width = self.state_classifier.in_features
        self.prototypes = WordPrototypes(info) if prototypes else None
        self.context = nn.Linear(width, width) if context else None
        self.uses_labels, self.prior_share = bool(prototypes), prior_share
        if prior_share is not None:
            self.evidence = self.evidence or WordEvidence(info)
            self.needs_evidence = prototypes is None
            self.given_alignment = self.generated_alignment = "tempered"

    def fit_statistics(self, training: Callable[[], Iterable[Regions]]) -> None:
        if self.prototypes is not None:
            self.prototypes.fit(training)

    def read(self, images: CvaeImages, sentences: Sentences) -> Reading:
        reading, words = super().read(images, sentences), sentences.words
        if self.prototypes is not None:
            logits = self.prototypes.of_words(images.features, words)
            logits = logits.where(images.mask[:, None, None], -torch.inf)
            reading.alignments["prototype"] = logits.log_softmax(-1)
        return reading

    def region_logits(self, regions: Regions, x: Tensor) -> Tensor:
        logits = super().region_logits(regions, x)
        return logits if self.prototypes is None else logits + self.prototypes(regions.features)

    def _prior(self, images: CvaeImages, states: Tensor) -> tuple[Tensor, Tensor]:
        log_prior = self._log_prior(images, states)
        if self.context is not None:
            states = states + self.context(log_prior.exp() @ images.regions).tanh()
        return self.dropout(states), log_prior
