"""GVD-CVAE's loss terms and distributions, over any decoder: the region behind each word is latent.

The names follow the paper: s is the language state, h the inference state and x the regions. The
word classifier W_c [Σ_i z_i x_i; s] is held in two halves, so its logits are a + Σ_i z_i b_i.
"""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeVar, get_args

import torch
from torch import Tensor, nn

from groundtell.acceleration import at_least_float32
from groundtell.data.batch import Chosen, Regions, Sentences
from groundtell.data.info import CorpusInfo
from groundtell.errors import InputError
from groundtell.networks.captioner import Captioner, Encoded, Reading
from groundtell.networks.evidence import SHARPNESS, WordEvidence, tempered
from groundtell.networks.layers.attention import Attention, attention_logits
from groundtell.networks.layers.global_feature import GlobalPresence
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
    """Encoded images, with what the prior and the word classifier need of each region."""

    global_feature: Tensor  # [B, D] v
    regions: Tensor  # [B, M, D] x
    prior_keys: Tensor  # [B, M, A]
    classifier: RegionLogits  # b
    features: Tensor = field(default_factory=lambda: torch.empty(0), kw_only=True)  # [B, M, F]
    logit_terms: Tensor = field(default_factory=lambda: torch.empty(0), kw_only=True)  # [B, M, 2]


Images = TypeVar("Images", bound=CvaeImages)


class _SoftAttention(NamedTuple):
    """The cross-entropy, and what the latent terms take over from computing it."""

    cross_entropy: Tensor | None  # None where it has no weight
    latent: Chosen  # the words that have a latent region
    a: Tensor  # [B, L', V] their half of the logits
    other_words: Tensor | float  # the cross-entropy of the rest


class LatentRegions(Captioner[Images]):
    """The base of the captioners in which the region behind each word is a latent variable.

    L = λ (E_q[-log p(y | z)] + β KL(q ‖ p)) + (1 - λ) (-log p(y | z = E_p[z])).

    λ is `elbo_weight`, and `term_weights` applies it and β. At λ = 0 this is soft attention.
    `estimator="marginal"` puts -log Σ_i p(z = i) p(y | z = i) in the place of the bound. Neither
    has an inference network.

    The settings from `decoder_evidence` on depart from the published equations.
    A subclass alters one part by overriding `attend`, `region_logits` or `loss_terms`.

    Args:
        elbo_weight: λ, the weight of the ELBO beside the cross-entropy.
        estimator: How the expectation over regions is taken.
        samples: Gumbel-softmax samples for each word.
        temperature: Of those samples.
        decoder_evidence: The weight of word evidence in a region's logit for a word.
        posterior_evidence: The weight of word evidence in q's logit for a region.
        clipped_words: The words that β is for. The KL of the others, `other_kl`, has β = 1.
        latent_words: The words that are reconstructed from q; the others take z = E_p[z].
            At λ = 1 all are.
        predict_by: A word's probability is the marginal over z, or is taken at the mean z.
            With auto it is the mean after Gumbel samples beside a cross-entropy, else the marginal.
        global_presence: Adds to a word's logit how well it names the whole picture, where the
            corpus has an image encoder's word vectors.
        prior_share: The prior's part in the `tempered` alignment.
    """

    groundable: Tensor  # [V]
    prior_share: float | None = None  # the prior's part in the `tempered` alignment, if it has one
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
        global_presence: bool = False,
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
        self.clipped_words = clipped_words
        # Without the cross-entropy, a z that is a single region would give away the word's kind.
        self.latent_words = latent_words if elbo_weight < 1 else "all"
        # Gumbel samples never show the decoder a single region, and the ELBO never the mean one.
        if predict_by == "auto":
            predict_by = "mean" if estimator == "gumbel" and elbo_weight < 1 else "marginal"
        self.marginalises = self.has_latent and predict_by == "marginal"
        wanted = decoder_evidence or (posterior_evidence and self.has_inference)
        self.evidence = WordEvidence(info) if wanted else None
        has_names = global_presence and info.has_global_words
        self.global_presence = GlobalPresence(info) if has_names else None
        self.register_buffer("groundable", torch.tensor(info.groundable_words()), persistent=False)
        if self.has_inference:
            self.given_alignment, self.generated_alignment = "posterior", "prior"
        else:
            alignment = "exact_posterior" if self.has_latent else "attention"
            self.given_alignment = self.generated_alignment = alignment

    def term_weights(self, beta: float) -> Mapping[str, float]:
        """The weight of each term in L."""
        return {
            **self.loss_weights,
            "cross_entropy": 1 - self.elbo_weight,
            "reconstruction": self.elbo_weight,
            "kl": self.elbo_weight * beta,
            # The paper has neither of these.
            "other_kl": self.elbo_weight,  # with clipped_words=groundable, the other words' KL
            "marginal_nll": self.elbo_weight,  # with estimator=marginal, in place of the ELBO
        }

    def loss_terms(
        self, images: Images, sentences: Sentences, noise: Tensor | None = None
    ) -> dict[str, Tensor]:
        """The terms of L, without their weights, each summed over the batch's words.

        `noise` [B, K, T, S, M] replaces the Gumbel draws, to compare two implementations.
        """
        words, real = sentences.pack(sentences.words), sentences.slot_mask
        b, terms = images.classifier, {}

        # The language state s_t, and the prior p(z_t).
        s, log_prior = self._states_and_prior(images, sentences)

        # Cross-entropy: -log p(y_t | z_t = E_p[z_t]).
        if not self.has_latent:
            return {"cross_entropy": self._word_losses(s, b, log_prior.exp(), words, real).sum()}
        soft = self._soft_attention(s, b, log_prior.exp(), words, real)
        if soft.cross_entropy is not None:
            terms["cross_entropy"] = soft.cross_entropy
        a, latent = soft.a, soft.latent
        if self.estimator == "marginal":
            nll = self._marginal_nll(a, b, latent(log_prior), latent(words), latent.mask)
            return terms | {"marginal_nll": nll + soft.other_words}

        # The inference state h_t, and the approximate posterior q(z_t).
        h = self._inference_states(images, sentences, s)
        log_q = self._posterior(h, images, words)

        # KL(q ‖ p).
        kl = alignment_kl(log_q, log_prior, images.mask) * real
        if self.clipped_words == "all":
            terms["kl"] = kl.sum()
        else:
            groundable = self.can_ground(words)
            terms["kl"], terms["other_kl"] = (kl * groundable).sum(), (kl * ~groundable).sum()

        # Reconstruction: E_q[-log p(y_t | z_t)].
        draws = None if noise is None else latent(sentences.pack(noise))
        nll = self._reconstruction(a, b, latent(log_q), latent(words), latent.mask, draws)
        return terms | {"reconstruction": nll + soft.other_words}

    # The distributions

    @abstractmethod
    def _states_and_prior(self, images: Images, sentences: Sentences) -> tuple[Tensor, Tensor]:
        """Runs the decoder under teacher forcing, and passes its packed states to `_prior`."""

    def attend(self, images: Images, states: Tensor) -> Tensor:  # [B, L, D] → [B, L, M]
        """The attention's logits over regions, uᵀ tanh(W_a [s_t; x_i]). Their softmax is the prior
        p(z_t = i), in training, search and grounding alike. Padding is masked afterwards."""
        return attention_logits(self.prior.query(states), images.prior_keys, self.prior.u)

    def _log_prior(self, images: Images, states: Tensor) -> Tensor:  # [B, L, M]
        logits = at_least_float32(self.attend(images, states))
        return logits.where(images.mask[:, None], -torch.inf).log_softmax(-1)

    def _prior(self, images: Images, states: Tensor) -> tuple[Tensor, Tensor]:
        """s [B, L, D] as the word classifier reads it, and the log of the prior [B, L, M]."""
        return self.dropout(states), self._log_prior(images, states)

    @abstractmethod
    def _inference_states(self, images: Images, sentences: Sentences, s: Tensor) -> Tensor:
        """h [B, L, D], which has seen the word. The language states s [B, L, D] have not."""

    def _posterior(self, h: Tensor, images: Images, words: Tensor) -> Tensor:  # [B, L, M]
        """log q(z_t = i): an attention of its own over (h_t, x_i), with any word evidence."""
        log_q: Tensor = self.posterior(h, self.posterior.key(images.regions), images.mask)
        if self.evidence is None or not self.posterior_evidence:
            return log_q
        evidence = self.evidence.for_pointing(images.features, images.logit_terms, words)
        return (log_q + self.posterior_evidence * evidence).log_softmax(-1)

    def region_logits(self, regions: Regions, x: Tensor) -> Tensor:  # [B, M, V]
        """Each region's half of the word logits: b_i = W_x x_i, with any word evidence."""
        logits: Tensor = self.region_classifier(x)
        if self.evidence is not None and self.decoder_evidence:
            logits = self.evidence(regions.features, self.decoder_evidence).add_(logits)
        if self.global_presence is not None:  # any mixture keeps a term that all regions have
            logits = logits + self.global_presence(regions.overview)[:, None].to(logits.dtype)
        return logits

    def _next_word(self, images: Images, states: Tensor) -> Tensor:  # [B, K, D] → [B, K, V]
        """log p(y_t), from p(y_t | z_t) = softmax(a_t + Σ_i z_i b_i): marginalised over z_t under
        the prior, or else at z_t = E_p[z_t]."""
        s, log_prior = self._prior(images, states)
        a = self.state_classifier(s)
        if self.marginalises:
            return images.classifier.log_marginal(a, log_prior)
        return at_least_float32(a + images.classifier.mixed(log_prior.exp())).log_softmax(-1)

    # The likelihood terms

    def _soft_attention(
        self, s: Tensor, b: RegionLogits, mean: Tensor, words: Tensor, real: Tensor
    ) -> _SoftAttention:
        """-log p(y_t | z_t = `mean`). The words' half of the logits is the largest tensor of a
        step, so it is kept only for the words that have a latent region."""
        weighted = self.elbo_weight < 1
        if self.latent_words == "all":
            a = self.state_classifier(s)
            total = self._mixture_nll(a, b, mean[:, :, None], words, real) if weighted else None
            return _SoftAttention(total, Chosen(real, compact=False), a, 0.0)
        nll, groundable = self._word_losses(s, b, mean, words, real), self.can_ground(words)
        total = nll.sum() if weighted else None
        latent = Chosen(real & groundable)
        a = self.state_classifier(latent(s))
        return _SoftAttention(total, latent, a, (nll * ~groundable).sum())

    def _word_losses(
        self, s: Tensor, b: RegionLogits, z: Tensor, words: Tensor, real: Tensor
    ) -> Tensor:  # [B, L]
        """-log p(y_t | z_t) of each word, for one mixture of regions z [B, L, M]."""
        nll = mixture_losses(s, self.state_classifier, b.logits, z, words, real)
        if self.label_smoothing:
            nll = nll + self._smoothing(self.state_classifier(s), b, z, words) * real
        return nll

    def _reconstruction(
        self,
        a: Tensor,
        b: RegionLogits,
        log_q: Tensor,
        words: Tensor,
        real: Tensor,
        noise: Tensor | None,
    ) -> Tensor:
        """E_q[-log p(y_t | z_t)], as a sum over regions or from Gumbel-softmax samples of q."""
        if self.estimator == "exact":
            nll = expected_nll(log_q, b.log_likelihood(a, words))
            return ((nll + self._smoothing(a, b, log_q.exp(), words)) * real).sum()
        draws = gumbel_noise(log_q, self.samples) if noise is None else noise
        return self._mixture_nll(a, b, relaxed_samples(log_q, draws, self.temperature), words, real)

    def _marginal_nll(
        self, a: Tensor, b: RegionLogits, log_prior: Tensor, words: Tensor, real: Tensor
    ) -> Tensor:
        """-log Σ_i p(z_t = i) p(y_t | z_t = i)."""
        log_p = (log_prior + b.log_likelihood(a, words)).logsumexp(-1)
        if self.label_smoothing:
            log_p = log_p.lerp(b.log_marginal(a, log_prior).mean(-1), self.label_smoothing)
        return -(log_p * real).sum()

    def _mixture_nll(
        self, a: Tensor, b: RegionLogits, z: Tensor, words: Tensor, real: Tensor
    ) -> Tensor:
        """-log p(y_t | z_t), averaged over the S mixtures of regions in z [B, L, S, M]."""
        smoothing = (self._smoothing(a, b, z.mean(2), words) * real).sum()
        return mixture_nll(a, b.logits, z, words, real) + smoothing

    def _smoothing(self, a: Tensor, b: RegionLogits, z: Tensor, words: Tensor) -> Tensor | float:
        """What label smoothing adds to each word's loss under the mixture z [B, L, M]."""
        if not self.label_smoothing:
            return 0.0
        return self.label_smoothing * (z * b.lead(a, words)).sum(-1)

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

    # Evaluation

    def logit_weights(self) -> Mapping[str, float]:
        if self.evidence is None or not self.evidence.has_logits:
            return {}
        weights = {"posterior": self.posterior_evidence, "tempered": SHARPNESS}
        return {name: weight for name, weight in weights.items() if weight}

    def read(self, images: Images, sentences: Sentences) -> Reading:
        words = sentences.pack(sentences.words)
        s, log_prior = self._states_and_prior(images, sentences)
        alignments = {"prior": log_prior}
        if self.has_inference:
            states = self._inference_states(images, sentences, s)
            alignments["posterior"] = self._posterior(states, images, words)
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
        if self.evidence is not None and self.prior_share is not None:
            e = self.evidence.for_pointing(images.features, images.logit_terms, sentences.words)
            unpacked["tempered"] = tempered(e, images.mask, unpacked["prior"], self.prior_share)
        return Reading(sentences.unpack(log_p), unpacked)

    def align_generated(self, images: Images, sentences: Sentences) -> Tensor:
        overridden = type(self).read is not LatentRegions.read
        if overridden or self.generated_alignment not in ("prior", "attention"):
            return super().align_generated(images, sentences)
        return sentences.unpack(self._states_and_prior(images, sentences)[1])

    def posterior_diagnostics(self, images: Images, sentences: Sentences) -> dict[str, Tensor]:
        """Sums over each image's words, [B] each, that tell how q is doing without any box.

        For `swapped_reconstruction`, q chooses among the regions of the batch's previous image.
        """
        words = sentences.pack(sentences.words)
        s, log_prior = self._states_and_prior(images, sentences)
        a, h = self.state_classifier(s), self._inference_states(images, sentences, s)
        log_q = self._posterior(h, images, words)
        log_likelihood = images.classifier.log_likelihood(a, words)
        log_joint = log_prior + log_likelihood
        swapped = expected_nll(
            self._posterior(h.roll(-1, 0), images, words.roll(-1, 0)),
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
