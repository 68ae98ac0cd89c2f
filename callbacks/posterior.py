"""Watches the approximate posterior q, without any ground-truth box."""

import logging
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from annotated_types import Le

from groundtell.callbacks.evaluation import Evaluation
from groundtell.data.batch import Batch
from groundtell.metrics import built_in
from groundtell.metrics.captions import WordAverages
from groundtell.settings import Incidental, NotNegative

log = logging.getLogger(__name__)


class PosteriorHealth(Evaluation):
    """Logs, in nats per word, how q relates to the prior and the true posterior, and warns.

    Args:
        collapse_kl: Warns below so many nats of KL a word.
        code_share: Warns if q keeps more of its gain than this with another image's regions.
        extra_scores: It watches the validation split, and the others if this has posterior.
    """

    describes = built_in.POSTERIOR

    def __init__(
        self,
        collapse_kl: Incidental[NotNegative] = 0.02,
        code_share: Incidental[Annotated[float, Le(1)]] = 0.0,
        extra_scores: Incidental[Sequence[str]] = (),
    ) -> None:
        super().__init__()
        self.collapse_kl, self.code_share = collapse_kl, code_share
        self._watches_all, self._warned = "posterior" in extra_scores, False

    def start(self) -> None:
        self._means = WordAverages().to(self.device)
        is_watched = self._watches_all or self.split == "val"
        self._is_due = is_watched and getattr(self.network, "has_inference", False)

    def add(self, outputs: Mapping[str, Any], batch: Batch) -> None:
        # An image alone in its batch has no other image's regions to try.
        if self._is_due and len(batch.ids) > 1:
            diagnose: Any = self.network.posterior_diagnostics
            with self.trainer.precision_plugin.forward_context():  # as when `images` was made
                sums = diagnose(outputs["images"], batch.sentences)
            words = batch.sentences.mask.sum((1, 2)).tolist()
            self._means.update(batch.ids, words, {name: s.tolist() for name, s in sums.items()})
        else:
            self._means.update([], [], {})

    def finish(self) -> Mapping[str, float]:
        means = {name: float(value) for name, value in self._means.compute().items()}
        if not means:
            return {}
        # What q's choice of region gains over the model's own prediction, and the share of that
        # gain which it keeps with regions that cannot show the word.
        gain = means["marginal_nll"] - means["reconstruction"]
        if gain > self.collapse_kl:
            means["code_share"] = (means["marginal_nll"] - means["swapped_reconstruction"]) / gain
        warning = self.diagnose(means)
        if warning and not (self.final or self.module.best_alignment):  # no boxes could tell
            self.module.best_alignment = self.network.generated_alignment
        if warning and self.final and not self.notes:
            self.note(warning)
        elif warning and not self.final and not self._warned and self.trainer.is_global_zero:
            log.warning("Epoch %d: %s", self.trainer.current_epoch + 1, warning)
        self._warned = bool(warning)
        return means

    def diagnose(self, means: Mapping[str, float]) -> str | None:
        if means["kl"] < self.collapse_kl:
            return (
                f"q has collapsed onto the prior: KL is {means['kl']:.3f} nats a word, so it "
                "ignores the word. Lower beta_clip or model.elbo_weight."
            )
        if "code_share" in means and means["code_share"] > self.code_share:
            return (
                f"q has become a code for the word: it keeps {means['code_share']:.0%} of its gain "
                "with another image's regions, so its boxes may mean little. Raise beta_clip. If "
                "the run has no word evidence, use model=gvd_cvae on a corpus with word_vectors=."
            )
        return None
