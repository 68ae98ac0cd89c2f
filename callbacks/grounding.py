"""Scores where the model points, beside the training-free baselines."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from groundtell.acceleration.trimming import return_freed_memory
from groundtell.callbacks.evaluation import Evaluation
from groundtell.data.batch import Batch
from groundtell.decoding.detector import Detected
from groundtell.decoding.pointing import VARIANTS, PointingOptions
from groundtell.decoding.prediction import Answers
from groundtell.decoding.rarity import STANDARD_BONUS
from groundtell.metrics import built_in
from groundtell.metrics.base import percent
from groundtell.metrics.boxes.annotated import AnnotatedWords, BatchWords, Boxes
from groundtell.metrics.boxes.baselines import TrainingFreeBaselines
from groundtell.metrics.boxes.outcomes import Generated, Outcomes
from groundtell.metrics.boxes.scorer import TrialArray
from groundtell.metrics.boxes.submissions import official_image, official_submission
from groundtell.metrics.boxes.trials import write_trial_arrays
from groundtell.metrics.score import find
from groundtell.networks.evidence import likeliest_by
from groundtell.storage.files import write_json
from groundtell.storage.streamed import OnDemand, stream_json

_WITH_EVERY_ALIGNMENT = (VARIANTS["plain"], VARIANTS["refined"])


class GroundingEvaluation(Evaluation):
    describes = built_in.GROUNDING

    def __init__(self) -> None:
        super().__init__()
        self._baseline_scores: dict[str, float] = {}  # they do not change during training
        self._words = AnnotatedWords({}, [])

    def start(self) -> None:
        self._active = self.can_give(replace(self.describes[0], label="grounding scores"))
        if not self._active:
            return
        info = self.scoring_info
        if self._words.references is not (references := self.data.references(self.split)):
            self._words = AnnotatedWords(references, info.classes)
        self._outcomes = Outcomes(self._words, info.word_classes)
        self._baselines = (
            TrainingFreeBaselines(info) if self.final or not self._baseline_scores else None
        )
        self._own = self.pointing, self.rare_bonus
        self._options = {"": self._own}  # by the start of their scores' names
        if self.final:
            self._options |= {f"{name}/": (options, 0.0) for name, options in VARIANTS.items()}
            self._options["favoured/"] = VARIANTS["refined"], STANDARD_BONUS
        self._evidence = self.baseline_evidence() if self._baselines else None

    @property
    def _baseline_names(self) -> list[str]:
        names = self._baselines.names if self._baselines else []
        asks = self._evidence or (self._baselines and self.grounder.detector)
        return [*names, "evidence"] if asks else names

    def add(self, outputs: Mapping[str, Any], batch: Batch) -> None:
        if not self._active:
            return
        generated = {}
        for options, bonus in dict.fromkeys(self._options.values()):
            said: Answers = outputs["under"](bonus)
            boxes = self.grounder.point_generated(options, said, batch.regions).boxes
            generated[options, bonus] = Generated(said.captions, boxes.cpu().numpy()[:, 0])
        words, answers = self._words.of(batch.ids), outputs["answers"]
        written = [(self.pointing, name) for name in answers.given.alignments if self.final]
        self._outcomes.update(words, self._given(answers, batch, words), generated, written)

    def _given(
        self, answers: Answers, batch: Batch, words: BatchWords
    ) -> dict[tuple[PointingOptions, str], Boxes]:
        """The annotated words' boxes, by options and by alignment or baseline."""
        baselines, alignments = self._baselines, dict(answers.given.alignments)
        untrained = baselines.boxes(batch.regions, words) if baselines else {}
        with_logit = set(self.network.logit_weights())
        if baselines and (detected := answers.detected_given):
            alignments["evidence"] = likeliest_by(detected.evidence, batch.regions.mask)
            with_logit.add("evidence")
        elif self._evidence:
            alignments["evidence"] = self._evidence.alignment(batch.regions, batch.sentences.words)
            with_logit |= {"evidence"} if self._evidence.has_logits else set()
        if baselines and "label_match" in untrained:
            alignments["label_match"] = baselines.label_logits(batch, words)
        packed = {name: words.packed(values).float() for name, values in alignments.items()}
        spelled = words.packed(batch.sentences.words)[:, None]
        asked = answers.detected_given and Detected(
            *(words.packed(part)[:, None] for part in answers.detected_given)
        )
        given: dict[tuple[PointingOptions, str], Boxes] = {}
        for options in dict.fromkeys(options for options, _ in self._options.values()):
            every = options == self.pointing or options in _WITH_EVERY_ALIGNMENT
            due = set(packed) if every else {self.network.given_alignment, "evidence"}
            if options == VARIANTS["plain"]:  # where a baseline breaks its own ties
                due -= untrained.keys()
            found = {}
            for name in (name for name in packed if name in due):
                own = None if name == "label_match" else asked  # it stands for the labels alone
                pointing = packed[name][:, None], batch.regions, spelled, own, name in with_logit
                boxes = self.grounder.point(options, *pointing).boxes.cpu().numpy()
                found[name] = boxes[words.image, 0, words.slot]
            found |= {name: own for name, own in untrained.items() if every and name not in found}
            given |= {(options, name): own for name, own in found.items()}
        return given

    def _grounders(self, options: PointingOptions) -> dict[str, tuple[PointingOptions, str]]:
        """The keys of the grounders under these options, by their score's name."""
        found = {f"box_acc/{key[1]}": key for key in self._outcomes.grounders if key[0] == options}
        return found | {"box_acc": (options, self.network.given_alignment)}

    def finish(self) -> Mapping[str, float]:
        if not self._active:
            return {}
        scores, outcomes = dict[str, float](), self._outcomes
        outcomes.gather()
        for start, key in self._options.items() if len(outcomes.scorer.rows) else ():
            found = outcomes.f1(key)[0]
            found |= {n: outcomes.box_accuracy(k)[0] for n, k in self._grounders(key[0]).items()}
            scores |= percent(
                {start + n: v for n, v in found.items() if find(start + n, self.describes)}
            )
        if scores and self._baselines and not self.trainer.sanity_checking:
            self._baseline_scores = {
                f"box_acc/{n}": scores[f"box_acc/{n}"] for n in self._baseline_names
            }
        if scores and self.folder:
            self._export(self.folder)
        del outcomes, self._outcomes
        if self.final:
            return_freed_memory()
        return scores and scores | self._baseline_scores

    def _export(self, folder: Path) -> None:
        outcomes, images, split = self._outcomes, self._outcomes.scorer.images, self.split
        own = {key[1]: key for key in self._grounders(self.pointing).values()}
        entries = {"generated": partial(outcomes.generated_entries, self._own)}
        for name in own.keys() - self._baseline_names:
            entries[name] = partial(outcomes.given_entries, own[name])
        for name, make in entries.items():
            submission = official_submission(OnDemand(images, make), name != "generated")
            stream_json(folder / f"grounding_{split}_{name}.json", submission)

        details = folder / "details"
        references = (official_image(image, self._words.references[image]) for image in images)
        stream_json(details / f"references_{split}.json", {"annotations": references})
        write_json(details / f"split_ids_{split}.json", {split: images})
        per_class = {f"box_acc/{name}": outcomes.box_accuracy(key)[1] for name, key in own.items()}
        table = {name: percent(r) for name, r in (per_class | outcomes.f1(self._own)[1]).items()}
        write_json(details / f"per_class_{split}.json", table)
        path = details / f"trials_{split}.npz"
        write_trial_arrays(path, images, self._words.classes, self._trials())

    def _trials(self) -> Iterator[tuple[str, TrialArray]]:
        for start, key in self._options.items():
            for name, grounder in self._grounders(key[0]).items():
                yield start + name, self._outcomes.given_trials(grounder)
            for name, trials in self._outcomes.generated_trials(key).items():
                yield start + name, trials
