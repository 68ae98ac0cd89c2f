# TEMP: goes once the reports read Result.
from groundtell.evaluation.result import Result
from groundtell.reports import remarks
from groundtell.reports.sentences import BoxedText, CaptionedImage


class Run(Result):
    def __init__(self, folder, seed=0, record=None):
        vars(self).update(vars(Result.load(folder, seed, record)))

    @classmethod
    def of(cls, result):
        run = cls.__new__(cls)
        vars(run).update(vars(result))
        return run

    def marks(self, split):
        return remarks.marks(self.record, self.about, split)

    def remarks(self, split=None):
        return remarks.remarks(self.record, self.about, split)

    def detail(self, name):
        kind, _, split = name.rpartition("_")
        return None if kind == "references" else getattr(self.details(split), kind)

    def per_image(self, split, metric):
        is_mean = self.describe(metric).resampling == "mean"
        return self.details(split).per_image.get(metric, {}) if is_mean else {}

    def has_phrases(self, split):
        return bool(self.details(split).judged)

    def judged(self, split):
        return iter(self.details(split).judged)

    def has_sentences(self, split):
        return bool(self.details(split).sentences)

    def sentences(self, split):
        details = self.details(split)
        for s in details.best_sentences or details.sentences:
            boxed = [BoxedText(p.phrase, p.instances) for p in s.phrases]
            texts = details.reference_captions.get(s.image, [])
            yield CaptionedImage(s.image, s.size, texts, s.text, boxed)

    def trials(self, split, kind="trials"):
        return getattr(self.details(split), kind)
