"""All caption metrics in one call, going on without those that cannot be computed."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Annotated, Literal, TypeVar

from groundtell.errors import InputError
from groundtell.metrics.score import PAPERS_CLIP
from groundtell.metrics.text.jars import JavaScorers
from groundtell.metrics.text.java import Java, ScorerUnavailable
from groundtell.metrics.text.references import ReferenceSet, Scored
from groundtell.metrics.text.spice import find_spice_models
from groundtell.needs import Need
from groundtell.settings import IdleWhen, Incidental, PathText, Positive, never

T = TypeVar("T")
_OFFICIAL = "scorer=pycocoevalcap"
Scorer = Literal["groundtell", "pycocoevalcap"]
When = Literal["final", "always", "never"]
Pictures = Callable[[str], bytes | None]  # an image's file, by its id
_WITHOUT_CLIPSCORE = IdleWhen(lambda s: s["clipscore"] == "never", "scoring.clipscore is never")


@dataclass
class CaptionResults:
    overall: dict[str, float] = field(default_factory=dict)
    per_image: dict[str, dict[str, float]] = field(default_factory=dict)  # metric → id → score
    bleu_counts: dict[str, list[int]] = field(default_factory=dict)  # by id
    missing: list[str] = field(default_factory=list)  # a line for each absent score


@dataclass
class CaptionSuite:
    """The caption metrics, and how the slow ones are run.

    Args:
        scorer: Whose tokeniser, BLEU, ROUGE-L and CIDEr are used.
        meteor: When METEOR is computed; `always` is after every epoch too.
        spice: When SPICE is computed; `always` is after every epoch too.
        java: The program that runs METEOR and SPICE.
        timeout: Seconds that one Java scorer may take; by default 1800, and 1 for each sentence.
        spice_models: The folder of CoreNLP 3.6.0's jars; by default in your cache folder.
        download: Fetch those jars if they are missing.
        clipscore: When CLIPScore and RefCLIPScore are computed; they need the pictures.
        clip_model: Their CLIP, as a Hugging Face name or a folder.
    """

    scorer: Annotated[Scorer, never("scorer= sets it")] = "groundtell"
    meteor: When = "final"
    spice: When = "final"
    java: Incidental[PathText] = "java"
    timeout: Incidental[Positive | None] = None
    spice_models: Incidental[PathText | None] = None
    download: Incidental[bool] = False
    clipscore: When = "never"
    clip_model: Annotated[PathText, _WITHOUT_CLIPSCORE] = PAPERS_CLIP

    def needs(self, _data: object) -> Iterator[Need]:
        """What it cannot do without. METEOR and SPICE cost only their own scores."""
        if self.scorer == "pycocoevalcap":
            yield partial(_required, Java(self.java).executable, _OFFICIAL)
        if self.spice != "never" and self.download:
            folder = Path(self.spice_models) if self.spice_models else None
            yield partial(_required, partial(find_spice_models, folder, True), "SPICE")
        if self.clipscore != "never":
            from groundtell.storage.pretrained import model_folder

            yield partial(model_folder, self.clip_model, "CLIPScore")

    def score(
        self,
        references: ReferenceSet,
        captions: Mapping[str, str],
        final: bool = True,
        pictures: Pictures = lambda _: None,
    ) -> CaptionResults:
        """Runs in this process alone, on captions that are already gathered."""
        results, references = CaptionResults(), references.subset(captions)
        texts = [captions[image] for image in references.captions]
        official = self.scorer == "pycocoevalcap"
        jars = JavaScorers(Java(self.java, self.timeout), official)

        def add(scored: Scored) -> None:
            results.overall |= scored.overall
            for name, values in scored.per_image.items():
                results.per_image[name] = dict(zip(references.captions, values, strict=True))

        def attempt(score: Callable[[ReferenceSet, list[str]], Scored], absence: str) -> None:
            try:
                add(score(references, texts))
            except ScorerUnavailable as reason:
                results.missing.append(f"{absence}: {reason}")

        ngram_scores, counts = references.score_and_count(texts)
        if official:
            ngram_scores = _required(partial(jars.ngram_scores, references, texts), _OFFICIAL)
        add(ngram_scores)
        results.bleu_counts = dict(zip(references.captions, counts, strict=True))
        due = ("always", "final") if final else ("always",)
        if self.clipscore in due:
            attempt(partial(self._clip_scores, pictures=pictures), "CLIPScore is missing")
        if self.meteor in due:
            attempt(jars.meteor, "METEOR is missing")
        if self.spice in due:
            models = Path(self.spice_models) if self.spice_models else None
            attempt(partial(jars.spice, models=models, download=self.download), "SPICE is missing")
        return results

    def _clip_scores(
        self, references: ReferenceSet, captions: list[str], pictures: Pictures
    ) -> Scored:
        from groundtell.metrics.clip import ClipScorer  # it needs torch, unlike the others

        by_image = dict(zip(references.captions, captions, strict=True))
        try:
            return ClipScorer(self.clip_model).score(by_image, references.captions, pictures)
        except InputError as error:
            raise ScorerUnavailable(error) from None


def _required(work: Callable[[], T], scorer: str) -> T:
    try:
        return work()
    except ScorerUnavailable as reason:
        raise InputError(f"{scorer} gave no scores: {reason}") from None
