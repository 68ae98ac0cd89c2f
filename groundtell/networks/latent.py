"""The region behind each word as a latent variable, over any decoder."""

from abc import abstractmethod
from dataclasses import dataclass, field
from typing import Literal, TypeVar, get_args

import torch
from torch import Tensor, nn

from groundtell.acceleration import at_least_float32
from groundtell.data.batch import Chosen, Regions, Sentences
from groundtell.data.info import CorpusInfo
from groundtell.errors import InputError
from groundtell.networks.captioner import Captioner, Encoded, Reading
from groundtell.networks.evidence import WordEvidence
from groundtell.networks.layers.attention import Attention
from groundtell.objectives.additive import RegionLogits
from groundtell.objectives.mixture import mixture_losses, mixture_nll
from groundtell.objectives.variational import (
    alignment_kl,
    expected_nll,
    gumbel_noise,
    relaxed_samples,
)
from groundtell.settings import IdleWhen

Estimator = Literal["gumbel", "exact", "marginal"]
ESTIMATORS = get_args(Estimator)
Words = Literal["all", "groundable"]

NEEDS_ELBO = IdleWhen(lambda s: not s["elbo_weight"], "with elbo_weight=0 there is no ELBO")
NEEDS_Q = IdleWhen(lambda s: s["estimator"] == "marginal", "the marginal likelihood has no q")
NEEDS_SAMPLES = IdleWhen(
    lambda s: s["estimator"] in ("exact", "marginal"), "that estimator draws no samples"
)


@dataclass
class CvaeImages(Encoded):
    overview: Tensor  # [B, D] v
    regions: Tensor  # [B, M, D] x
    prior_keys: Tensor  # [B, M, A]
    classifier: RegionLogits
    features: Tensor = field(default_factory=lambda: torch.empty(0), kw_only=True)  # [B, M, F]


Images = TypeVar("Images", bound=CvaeImages)


class LatentRegions(Captioner[Images]):
    """L = λ (E_q[-log p(y | z)] + β KL(q ‖ p)) + (1 - λ) (-log p(y | z = E_p[z])).

    λ is `elbo_weight`; at 0 this is soft attention. `estimator="marginal"` puts
    -log Σ_i p(z = i) p(y | z = i) in the place of the bound. Neither has an inference network.

    These settings depart from the equations that Mavroudi and Vidal print:

    - `decoder_evidence` and `posterior_evidence` weigh the word evidence e[i, y] in region i's
      logit for word y, and in q's logit for region i.
    - With `clipped_words="groundable"`, β is for the words that can be grounded. The KL of the
      others is a term of its own, `other_kl`, whose β is 1.
    - With `latent_words="groundable"`, the others are reconstructed at z = E_p[z], unsampled.
    - `predict_by="mean"` gives a word's probability at z = E_p[z], not by the marginal over z.
    """

    groundable: Tensor  # [V]
    # A subclass calls `choose_objective`, and builds these.
    dropout: nn.Module
    prior: Attention
    posterior: Attention  # with `has_inference`
    state_classifier: nn.Linear  # this and the next are the two halves of W_c
    region_classifier: nn.Linear

    def choose_objective(
        self,
        info: CorpusInfo,
        *,
        elbo_weight: float,
        estimator: str,
        samples: int | None,
        temperature: float | None,
        decoder_evidence: float,
        posterior_evidence: float,
        clipped_words: str,
        latent_words: str,
        predict_by: str,
    ) -> None:
        if estimator == "auto":
            estimator = "gumbel" if samples or temperature else "exact"
        if estimator not in ESTIMATORS:
            raise InputError(f"estimator={estimator} is unknown. Choose from {ESTIMATORS}.")
        self.elbo_weight, self.estimator = elbo_weight, estimator
        self.samples, self.temperature = samples or 10, temperature or 0.8
        self.has_latent = elbo_weight > 0
        self.has_inference = self.has_latent and estimator != "marginal"
        self.decoder_evidence, self.posterior_evidence = decoder_evidence, posterior_evidence
        self.clipped_words, self.latent_words = clipped_words, latent_words
        self.marginalises = self.has_latent and predict_by == "marginal"
        wanted = decoder_evidence or (posterior_evidence and self.has_inference)
        self.evidence = WordEvidence(info) if wanted else None
        self.register_buffer("groundable", torch.tensor(info.groundable_words()), persistent=False)
        if self.has_inference:
            self.given_alignment, self.generated_alignment = "posterior", "prior"
        else:
            own = "exact_posterior" if self.has_latent else "attention"
            self.given_alignment = self.generated_alignment = own

    @abstractmethod
    def _read_prefixes(self, images: Images, sentences: Sentences) -> tuple[Tensor, Tensor]:
        """`_attend`, on the decoder's packed states before each word."""

    @abstractmethod
    def _inference_states(self, images: Images, sentences: Sentences, prefixes: Tensor) -> Tensor:
        """What q reads [B, L, D], which has seen the word. `prefixes` [B, L, D] have not."""

    def can_ground(self, words: Tensor) -> Tensor:
        """Whether each word names a class, and has evidence where any word has. Without that tie
        to a region, a low β would let q use the region as a code for the word."""
        if self.evidence is None:
            return self.groundable[words]
        known = self.evidence.known
        return (self.groundable & (known | ~known.any()))[words]

    def clipped(self, sentences: Sentences) -> Tensor:  # [B, K, T] the words that β is for
        everywhere = self.clipped_words == "all"
        return sentences.mask if everywhere else sentences.mask & self.can_ground(sentences.words)

    def loss_terms(
        self, images: Images, sentences: Sentences, noise: Tensor | None = None
    ) -> dict[str, Tensor]:
        """`noise` [B, K, T, S, M] replaces the Gumbel draws, to compare two implementations."""
        words, real = sentences.pack(sentences.words), sentences.slot_mask
        s, log_prior = self._read_prefixes(images, sentences)
        b, mean, named = images.classifier, log_prior.exp(), self.can_ground(words)
        terms, all_latent = {}, self.has_latent and self.latent_words == "all"
        if all_latent:
            chosen, a = Chosen(real, compact=False), self.state_classifier(s)
            if self.elbo_weight < 1:
                terms["cross_entropy"] = self._mixture_nll(a, b, mean[:, :, None], words, real)
        else:
            at_mean = mixture_losses(s, self.state_classifier, b.logits, mean, words, real)
            if self.label_smoothing:
                at_mean = at_mean + self._smoothing(self.state_classifier(s), b, mean, words) * real
            if self.elbo_weight < 1:
                terms["cross_entropy"] = at_mean.sum()
            if not self.has_latent:
                return terms
            chosen = Chosen(real & named)
            a = self.state_classifier(chosen(s))

        if self.has_inference:
            log_q = self._infer(self._inference_states(images, sentences, s), images, words)
            kl = alignment_kl(log_q, log_prior, images.mask) * real
            if self.clipped_words == "groundable":
                terms["kl"], terms["other_kl"] = (kl * named).sum(), (kl * ~named).sum()
            else:
                terms["kl"] = kl.sum()
            draws = None if noise is None else chosen(sentences.pack(noise))
            parts = a, b, chosen(log_q), chosen(words), chosen.mask
            name, loss = "reconstruction", self._reconstruction(*parts, draws)
        else:
            parts = a, b, chosen(log_prior), chosen(words), chosen.mask
            name, loss = "marginal_nll", self._marginal_nll(*parts)
        return terms | {name: loss if all_latent else loss + (at_mean * ~named).sum()}

    def _mixture_nll(
        self, a: Tensor, b: RegionLogits, z: Tensor, words: Tensor, real: Tensor
    ) -> Tensor:
        smoothing = (self._smoothing(a, b, z.mean(2), words) * real).sum()
        return mixture_nll(a, b.logits, z, words, real) + smoothing

    def _smoothing(self, a: Tensor, b: RegionLogits, z: Tensor, words: Tensor) -> Tensor | float:
        """What label smoothing adds to each word's loss under the mixture z [B, L, M]."""
        return self.label_smoothing and self.label_smoothing * (z * b.lead(a, words)).sum(-1)

    def _reconstruction(
        self,
        a: Tensor,
        b: RegionLogits,
        log_q: Tensor,
        words: Tensor,
        real: Tensor,
        noise: Tensor | None,
    ) -> Tensor:
        if self.estimator == "exact":
            nll = expected_nll(log_q, b.log_likelihood(a, words))
            return ((nll + self._smoothing(a, b, log_q.exp(), words)) * real).sum()
        draws = gumbel_noise(log_q, self.samples) if noise is None else noise
        return self._mixture_nll(a, b, relaxed_samples(log_q, draws, self.temperature), words, real)

    def _marginal_nll(
        self, a: Tensor, b: RegionLogits, log_prior: Tensor, words: Tensor, real: Tensor
    ) -> Tensor:
        log_p = (log_prior + b.log_likelihood(a, words)).logsumexp(-1)
        if self.label_smoothing:
            log_p = log_p.lerp(b.log_marginal(a, log_prior).mean(-1), self.label_smoothing)
        return -(log_p * real).sum()

    def term_weights(self, beta: float) -> dict[str, float]:
        weight = self.elbo_weight
        return {
            "cross_entropy": 1 - weight,
            "reconstruction": weight,
            "kl": weight * beta,
            "other_kl": weight,
            "marginal_nll": weight,
        }

    def read(self, images: Images, sentences: Sentences) -> Reading:
        words = sentences.pack(sentences.words)
        s, log_prior = self._read_prefixes(images, sentences)
        alignments = {"prior": log_prior}
        if self.has_inference:
            states = self._inference_states(images, sentences, s)
            alignments["posterior"] = self._infer(states, images, words)
        if self.has_latent:
            log_joint = log_prior + images.classifier.log_likelihood(
                self.state_classifier(s), words
            )
            log_p = log_joint.logsumexp(-1)
            alignments["exact_posterior"] = log_joint - log_p[..., None]
        else:
            alignments["attention"] = log_prior
        if not self.marginalises:
            halves = s, self.state_classifier, images.classifier.logits
            log_p = -mixture_losses(*halves, log_prior.exp(), words, sentences.slot_mask)
        unpacked = {name: sentences.unpack(values) for name, values in alignments.items()}
        return Reading(sentences.unpack(log_p), unpacked)

    def align_generated(self, images: Images, sentences: Sentences) -> Tensor:
        if (
            self.generated_alignment not in ("prior", "attention")
            or type(self).read is not LatentRegions.read
        ):
            return super().align_generated(images, sentences)
        return sentences.unpack(self._read_prefixes(images, sentences)[1])

    def posterior_diagnostics(self, images: Images, sentences: Sentences) -> dict[str, Tensor]:
        """Sums over each image's words, [B] each, that tell how q is doing without any box.

        For `swapped_reconstruction`, q chooses among the regions of the batch's previous image.
        """
        words = sentences.pack(sentences.words)
        s, log_prior = self._read_prefixes(images, sentences)
        a, h = self.state_classifier(s), self._inference_states(images, sentences, s)
        log_q = self._infer(h, images, words)
        log_likelihood = images.classifier.log_likelihood(a, words)
        log_joint = log_prior + log_likelihood
        swapped = expected_nll(
            self._infer(h.roll(-1, 0), images, words.roll(-1, 0)),
            images.classifier.log_likelihood(a.roll(-1, 0), words.roll(-1, 0)),
        )
        per_word = {
            "kl": alignment_kl(log_q, log_prior, images.mask),
            "posterior_gap": alignment_kl(log_q, log_joint.log_softmax(-1), images.mask),
            "marginal_nll": -log_joint.logsumexp(-1),
            "reconstruction": expected_nll(log_q, log_likelihood),
            "swapped_reconstruction": swapped.roll(1, 0),
        }
        return {name: (values * sentences.slot_mask).sum(1) for name, values in per_word.items()}

    def _region_logits(self, regions: Regions, x: Tensor) -> Tensor:  # [B, M, V]
        logits: Tensor = self.region_classifier(x)
        if self.evidence is None or not self.decoder_evidence:
            return logits
        return self.evidence(regions.features, self.decoder_evidence).add_(logits)

    def _attend(self, images: Images, states: Tensor) -> tuple[Tensor, Tensor]:
        """What the words' half of the classifier reads [B, L, D], and the log-prior [B, L, M]."""
        return self.dropout(states), self.prior(states, images.prior_keys, images.mask)

    def _infer(self, states: Tensor, images: Images, words: Tensor) -> Tensor:  # [B, L, M]
        log_q: Tensor = self.posterior(states, self.posterior.key(images.regions), images.mask)
        if self.evidence is None or not self.posterior_evidence:
            return log_q
        evidence = self.evidence.of_words(images.features, words)
        return (log_q + self.posterior_evidence * evidence).log_softmax(-1)

    def _next_word(self, images: Images, states: Tensor) -> Tensor:
        """Its log-probabilities after the decoder's `states`: [B, K, D] → [B, K, V]."""
        seen, log_prior = self._attend(images, states)
        a = self.state_classifier(seen)
        if self.marginalises:
            return images.classifier.log_marginal(a, log_prior)
        return at_least_float32(a + log_prior.exp() @ images.classifier.logits).log_softmax(-1)
