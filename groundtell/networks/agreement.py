"""The check that a captioner generates from the distribution that it is trained on."""

from typing import Any

from groundtell.data.batch import Batch
from groundtell.errors import InputError
from groundtell.networks.captioner import Captioner
from groundtell.networks.probe import TOLERANCE, word_log_probabilities


def require_agreement(network: Captioner[Any], batch: Batch) -> None:
    """Refuses a network whose `read`, which training follows, and `step`, which search follows,
    give a word different probabilities. One that samples in evaluation cannot be compared."""
    if (log_p := word_log_probabilities(network, batch.regions, batch.sentences)) is None:
        return
    forced, stepped = log_p
    differs = ~forced.isclose(stepped, rtol=TOLERANCE / 10, atol=TOLERANCE, equal_nan=True)
    if differs.any():
        gap = float((forced - stepped)[differs].abs().max())
        raise InputError(
            f"{type(network).__name__}.read and .step give one word log-probabilities {gap:.3f} "
            "apart, so it would not generate what it is trained on. Make them agree, or subclass "
            "StepwiseCaptioner, which derives both from one method. A common cause is a "
            "recurrence over sentences.pack(...), which joins an image's captions."
        )
