"""A Transformer whose last choice of region is latent, and so has a true posterior."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.parametrize import register_parametrization

from groundtell.acceleration.linear import Linear
from groundtell.data.batch import Regions, Sentences
from groundtell.data.info import CorpusInfo
from groundtell.networks.captioner import State
from groundtell.networks.evidence import WordEvidence
from groundtell.networks.latent import NEEDS_ELBO, NEEDS_Q, CvaeImages, LatentRegions, Words
from groundtell.networks.layers.attention import Attention
from groundtell.networks.layers.rare_words import PresenceTerm, SharedWords
from groundtell.networks.transformer import TransformerBody, TransformerImages
from groundtell.objectives.additive import RegionLogits
from groundtell.settings import BelowOne, Count, IdleWhen, NotNegative, Share

_NO_EVIDENCE = IdleWhen(lambda s: not s["decoder_evidence"], "model.decoder_evidence is 0")
_PRETRAINED = IdleWhen(lambda s: s.get("language_model"), "the language model has its own words")


@dataclass
class LatentImages(CvaeImages, TransformerImages):
    """Encoded images for both the decoder's layers and the latent region."""


class LatentTransformer(LatentRegions[LatentImages], TransformerBody[LatentImages]):
    """A Transformer captioner with a latent region behind each word.

    The decoder's last state gives a prior over regions and the word's half of the logits.

    `layers_see="overview"` shows the decoder's layers the regions' mean alone, so that the latent
    choice is their only way to a single region. q reads that state and the word's embedding.

    Args:
        layers_see: What the decoder's layers attend to: all regions, or their mean.
        presence: Adds to a word's logit how clearly the detector sees it in the image.
        shared_words: Builds a word's classifier partly from the detector's vector for it.
    """

    replayable = drops_images = True

    def __init__(
        self,
        info: CorpusInfo,
        *,
        attention_size: Count = 512,
        layers_see: Literal["regions", "overview"] = "regions",
        elbo_weight: Share = 0.5,
        estimator: Annotated[Literal["marginal", "exact"], NEEDS_ELBO] = "marginal",
        decoder_evidence: NotNegative = 1.5,
        posterior_evidence: Annotated[NotNegative, NEEDS_ELBO, NEEDS_Q] = 2.5,
        latent_words: Annotated[Words, NEEDS_ELBO] = "groundable",
        predict_by: Annotated[Literal["marginal", "mean"], NEEDS_ELBO] = "mean",
        prior_share: BelowOne = 0.25,
        presence: Annotated[bool, _NO_EVIDENCE] = False,
        global_presence: bool = False,
        shared_words: Annotated[bool, _NO_EVIDENCE, _PRETRAINED] = False,
        **settings: Any,
    ) -> None:
        super().__init__(info, **settings)
        self.choose_objective(
            info,
            elbo_weight=elbo_weight,
            estimator=estimator,
            samples=None,
            temperature=None,
            decoder_evidence=decoder_evidence,
            posterior_evidence=posterior_evidence,
            clipped_words="groundable",
            latent_words=latent_words,
            predict_by=predict_by,
            global_presence=global_presence,
        )
        width, self.layers_see = self.embedding.embedding_dim, layers_see
        self.prior_share = prior_share
        self.prior = Attention(width, width, attention_size)
        self.region_classifier = Linear(width, len(info.words), bias=False)
        nn.init.zeros_(self.region_classifier.weight)  # so that a region starts as its evidence
        if self.has_inference:
            self.posterior = Attention(2 * width, width, attention_size)
        self.presence = PresenceTerm(info) if presence else None
        if shared_words and self.positions is None:
            register_parametrization(self.state_classifier, "weight", SharedWords(info, width))

    def take_evidence(self, fitted: WordEvidence) -> None:
        super().take_evidence(fitted)
        for part in self.state_classifier.modules():
            if isinstance(part, SharedWords):
                part.take(fitted)

    def region_logits(self, regions: Regions, x: Tensor) -> Tensor:
        logits = super().region_logits(regions, x)
        if self.presence is None or self.evidence is None:
            return logits
        return logits.add_(self.presence(self.evidence.presence(regions))[:, None])

    def encode(self, regions: Regions) -> LatentImages:
        (objects, x), real = self.encode_regions(regions), regions.mask[..., None]
        mean = (x * real).sum(1) / real.sum(1)
        seen, mask = x, regions.mask
        if self.layers_see == "overview":
            seen, mask = mean[:, None], mask.any(1, keepdim=True)
        keys, b = self.prior.key(x), RegionLogits(self.region_logits(regions, x))
        memory, mask = self.decoder_memory(regions, seen, mask)
        return LatentImages(
            *(objects, regions.mask, mean, x, keys, b),
            features=regions.features,
            logit_terms=regions.logit_terms,
            memory=memory,
            memory_mask=mask,
        )

    def step(self, images: LatentImages, state: State, previous: Tensor) -> tuple[Tensor, State]:
        states, state = self.decode_next(images, state, previous)
        return self._next_word(images, states), state

    def _states_and_prior(
        self, images: LatentImages, sentences: Sentences
    ) -> tuple[Tensor, Tensor]:
        return self._prior(images, self.decode(images, sentences)[0])

    def _inference_states(self, images: LatentImages, sentences: Sentences, s: Tensor) -> Tensor:
        word = self.embedding(sentences.pack(sentences.words))
        return torch.cat([s, F.layer_norm(word, word.shape[-1:]).to(s)], -1)
