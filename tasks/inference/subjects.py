"""What task=evaluate scores: a network on a corpus's features, or a system on its pictures."""

import hashlib
import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from PIL import Image
from pytorch_lightning import Trainer
from tqdm import tqdm

from groundtell.data.pictures import open_picture
from groundtell.datamodules.corpus import Corpus
from groundtell.datamodules.corpus_module import CorpusModule
from groundtell.datamodules.readers.pictures import named_pictures
from groundtell.errors import InputError, examples
from groundtell.evaluation.about import About, weights_digest
from groundtell.evaluation.details import write_lines
from groundtell.evaluation.evaluator import Evaluator
from groundtell.evaluation.references import GroundTruth, why_absent
from groundtell.evaluation.submissions import write_submissions
from groundtell.evaluation.system_answers import SystemAnswers, measures_of
from groundtell.lightning_modules.evaluated import EvaluatedModule
from groundtell.metrics.built_in import ANY_GROUNDING
from groundtell.metrics.per_image import built_metrics
from groundtell.metrics.text.suite import CaptionSuite
from groundtell.needs import Need, needs_of
from groundtell.provenance.record import Digests, Record, digest
from groundtell.readers.problems import Problems
from groundtell.settings import Decides
from groundtell.storage.checkpoint import Trained
from groundtell.storage.files import existing
from groundtell.storage.pretrained import model_state
from groundtell.systems.system import lacks
from groundtell.tasks import score
from groundtell.tasks.inference.systems import cached, system_for
from groundtell.tasks.score.inputs import Inputs
from groundtell.tasks.training import final
from groundtell.tasks.training.recording import content_digest, named_files

if TYPE_CHECKING:
    from groundtell.tasks.evaluate import Settings

log = logging.getLogger(__name__)
_SAME_SHAPE = 0.02  # by which a resized picture's ratio of sides may differ


@dataclass
class Subject:
    """A trained network, which reads the corpus's features in batches."""

    settings: "Settings"
    data: CorpusModule
    trained: Trained | None

    @staticmethod
    def of(settings: "Settings", data: CorpusModule, trained: Trained | None = None) -> "Subject":
        """Also narrows `data` to the images that are scored."""
        data.require(settings.split)
        if settings.images:
            _narrow(data, settings.split, settings.images)
        return (SystemSubject if settings.has_system else Subject)(settings, data, trained)

    def label(self) -> str:
        """Its part of the default folder's name."""
        return f"beam{self.settings.beam_size}"

    def code(self) -> list[Any]:
        """The classes that decide its answers, beside the checkpoint's."""
        return []

    def inputs(self) -> Digests:
        """What it reads, beside the corpus and the checkpoint."""
        return {}

    def score(self, trainer: Trainer, record: Record) -> None:
        """Leaves a result in the trainer's folder."""
        splits, name = [self.settings.split], self.settings.name
        final.evaluate_and_report(
            trainer, self._module(), self.data, splits, record=record, name=name
        )

    def _module(self) -> EvaluatedModule:
        settings, trained, longest = self.settings, self.trained, self.data.max_words
        assert trained and longest, "`data_for` gives the data the checkpoint's"
        decoding = settings.beam_size, longest, vars(settings.pointing), settings.rare_bonus or 0
        module = EvaluatedModule(trained.network, *decoding, trained.info, settings.search)
        module.best_alignment = trained.best_alignment
        return module


class SystemSubject(Subject):
    """A system, which reads pictures. A checkpoint or a file may give it the captions."""

    def __init__(self, settings: "Settings", data: CorpusModule, trained: Trained | None) -> None:
        super().__init__(settings, data, trained)
        self.system, split, corpus = system_for(settings), settings.split, data.corpus
        images = data.references(split)
        if lacking := [image for image in images if not data.has_picture(image)]:
            raise InputError(
                f"{corpus.path}: has no picture of {len(lacking):,} of its {len(images):,} "
                f"{split} images ({examples(lacking)}), and a system reads pictures. Add images=, "
                "a folder with those that are to be scored."
            )
        is_given_captions = bool(settings.checkpoint or settings.predictions)
        if is_given_captions and not self.system.does("detect"):
            raise lacks("detect")
        sizes = {i: size for i in images if (size := corpus.known_size(corpus.positions[i]))}
        self.truth = replace(GroundTruth.of(data, split), sizes=sizes)
        self.measures = measures_of(self.system, self.truth, is_given_captions)
        if not self.measures:
            raise InputError(
                f"{corpus.path}: its {split} split has no phrases with boxes, and the system "
                "writes no captions, so nothing can be scored. Add a captioner or predictions=."
            )
        models = {
            "system.captioner": None if is_given_captions else self.system.model("write"),
            "system.grounder": self.system.model("detect"),
        }
        self.pretrained = {key: name for key, name in models.items() if name}

    def needs(self, data: CorpusModule) -> Iterator[Need]:
        return needs_of([self.system], data)

    def label(self) -> str:
        return "system"

    def code(self) -> list[Any]:
        return [type(self.system), SystemSubject]

    def inputs(self) -> Digests:
        inputs = named_files(self.settings, Decides.WEIGHTS, under=("system", "predictions"))
        for key, name in self.pretrained.items():
            is_folder = Path(name).is_dir()
            inputs[key] = content_digest(Path(name)) if is_folder else digest(model_state(name))
        pictures = (self.data.picture(image) or b"" for image in self.truth.references)
        inputs["pictures"] = digest(sorted(hashlib.sha256(p).hexdigest() for p in pictures))
        return inputs

    def score(self, trainer: Trainer, record: Record) -> None:
        settings, split, folder = self.settings, self.settings.split, Path(trainer.default_root_dir)
        if trainer.world_size > 1:
            raise InputError("A system works on one device. Set trainer.devices=1.")
        metrics, detects = built_metrics(settings.metrics), self.system.does("detect")
        wanted = [*[ANY_GROUNDING] * detects, *(metric.score for metric in metrics)]
        absent = {s.name: why_absent(s, self.truth.references, split, detects) for s in wanted}
        evaluator = Evaluator(
            self.truth,
            self.measures,
            suite=CaptionSuite(settings.scorer, **settings.scoring),
            metrics=[metric for metric in metrics if not absent[metric.score.name]],
            pictures=self.data.picture,
        )
        answers = self._answers(evaluator, trainer, folder)
        write_lines(folder / f"answers_{split}.jsonl", answers.rows)
        write_submissions(evaluator, folder, split, {"detector": "box_acc"})
        result = evaluator.compute(split)
        result.notes += filter(None, absent.values())
        result.details(split).gallery = answers.gallery
        result.about, result.record = self._about(record), record
        final.save_and_report(result, trainer, self.data, split)

    def _answers(self, evaluator: Evaluator, trainer: Trainer, folder: Path) -> SystemAnswers:
        captions, size = self._given_captions(trainer), self.data.eval_batch_images
        system = cached(self.system.to(trainer.strategy.root_device), self.settings, folder)
        shown = (self.settings.callbacks.get("gallery") or {}).get("images", 0)
        answers = SystemAnswers(evaluator, system, self._picture, captions, shown)
        ids = [image for image in self.truth.references if captions is None or image in captions]
        with tqdm(total=len(ids), unit=" images", leave=False, mininterval=1, disable=None) as bar:
            for start in range(0, len(ids), size):
                answers.update(batch := ids[start : start + size])
                bar.update(len(batch))
        return answers

    def _given_captions(self, trainer: Trainer) -> dict[str, str] | None:
        """The checkpoint's or the file's, by image."""
        settings = self.settings
        if self.trained:
            self.data.test_split = settings.split
            batches: Any = trainer.predict(self._module(), datamodule=self.data)
            return {each.image: each.sentence.text for batch in batches for each in batch}
        if not settings.predictions:
            return None
        keys = settings.model_dump(include={"predictions", "prediction_column", "split"})
        keys["references"] = str(self.data.corpus.path)
        inputs, captions = Inputs(score.Settings.of(keys), captions_only=True), {}
        if inputs.predictions.reader.has_captions:
            truth = inputs.references.ground_truth(inputs.whole)
            sentences = inputs.predictions.sentences(inputs.ids, truth)
            captions = {each.image: each.text for each in sentences if not each.given}
        if lacking := [i for i, has in self.truth.references.items() if has and i not in captions]:
            raise InputError(
                f"{settings.predictions}: lacks a caption for {len(lacking):,} of the "
                f"{settings.split} images, such as {lacking[0]}. Give one for each, or narrow the "
                "images with images=."
            )
        return captions

    def _picture(self, image: str) -> Image.Image:
        """Opens an image's picture, which may be a resized copy of the one that the boxes fit."""
        with Problems(for_scoring=True).at(f"The picture of image {image}"):
            width, height = (picture := open_picture(self.data.picture(image) or b"")).size
            size = self.truth.sizes.get(image, picture.size)
            if abs(width * size[1] / (height * size[0]) - 1) > _SAME_SHAPE:
                raise InputError(
                    f"is {width}×{height}, but the corpus's boxes are of one that is "
                    f"{size[0]}×{size[1]}. Give the original, neither cropped nor turned."
                )
        return picture

    def _about(self, record: Record) -> About:
        settings, split, corpus = self.settings, self.settings.split, self.data.corpus
        names = [*self.pretrained.values()] or [settings.system["_target_"]]
        if self.trained:
            names.insert(0, record.chosen.get("model", type(self.trained.network).__name__))
        elif settings.predictions:
            names.insert(0, Path(settings.predictions).name)
        scored, whole = len(self.truth.references), len(Corpus(corpus.path).images(split))
        return About(
            model=" with ".join(names),
            data=f"{corpus.path.name} ({scored:,} {split} images)",
            partial={split: (scored, whole)} if scored < whole else {},
            weights=weights_digest(self.trained.network.state_dict()) if self.trained else None,
            name=settings.name,
            pretrained=[*self.pretrained.values()],
        )


def _narrow(data: CorpusModule, split: str, images: str) -> None:
    """Leaves out the split's images that have no picture in `images`."""
    corpus, problems, path = data.corpus, Problems(for_scoring=True), existing(images, "images")
    id_index, files = named_pictures(path, problems)
    wanted = {corpus.keys[image]: corpus.ids[image] for image in corpus.images(split)}
    pairs = problems.join(corpus.image_names(), id_index.names, path, "images", [wanted]).pairs
    pictures = {wanted[pairs[key]]: file for key, file in files.items() if pairs.get(key) in wanted}
    if not pictures:
        raise InputError(
            f"{path}: has none of the {split} images of {corpus.path}. Its pictures are "
            f"{examples(map(id_index.id, files))}, and those are {examples(wanted.values())}. "
            "Check images= and split=."
        )
    log.info("%s has %s of the %s %s images.", path, len(pictures), len(wanted), split)
    data.narrow(split, pictures)
