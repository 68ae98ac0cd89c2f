"""A captioner that is defined by one step of its decoder."""

from abc import abstractmethod

import torch
from torch import Tensor

from groundtell.data.batch import Sentences
from groundtell.networks.captioner import Captioner, E, Reading, State, Terms


class StepwiseCaptioner(Captioner[E]):
    """The simplest base for a captioner of one's own.

    Define `encode`, `initial_state` and `advance`. Training, search and grounding all go through
    `advance`, so they cannot disagree, and each sentence has a state of its own.
    """

    given_alignment = generated_alignment = "attention"

    @abstractmethod
    def advance(self, images: E, state: State, previous: Tensor) -> tuple[Tensor, Tensor, State]:
        """After the words `previous` [B, K]: the next word's logits [B, K, V], logits over the
        regions behind it [B, K, M], and the next state."""

    def step(self, images: E, state: State, previous: Tensor) -> tuple[Tensor, State]:
        logits, _, state = self.advance(images, state, previous)
        return logits.log_softmax(-1), state

    def _unrolled(self, images: E, sentences: Sentences) -> tuple[Tensor, Tensor, Tensor]:
        """Each word's log-probability, the vocabulary's mean one, and the log-attention."""
        state, steps = self.initial_state(images, sentences.words.shape[1]), []
        for previous, word in zip(
            sentences.previous.unbind(2), sentences.words.unbind(2), strict=True
        ):
            logits, where, state = self.advance(images, state, previous)
            log_p = logits.log_softmax(-1)
            spread = log_p.mean(-1) if self.label_smoothing else log_p[..., 0].detach()
            where = where.masked_fill(~images.mask[:, None], -torch.inf).log_softmax(-1)
            steps.append((log_p.gather(2, word[..., None])[..., 0], spread, where))
        log_likelihood, spread, where = (torch.stack(part, 2) for part in zip(*steps, strict=True))
        return log_likelihood, spread, where

    def read(self, images: E, sentences: Sentences) -> Reading:
        log_p, _, where = self._unrolled(images, sentences)
        return Reading(log_p, {self.given_alignment: where})

    def loss_terms(self, images: E, sentences: Sentences) -> Terms:
        log_p, spread, _ = self._unrolled(images, sentences)
        log_p = log_p.lerp(spread, self.label_smoothing) if self.label_smoothing else log_p
        return {"cross_entropy": -log_p.where(sentences.mask, 0).sum()}
