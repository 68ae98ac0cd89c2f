"""Measures and maps the objects' space before and after the model's projection."""

from collections import ChainMap
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import torch
from pytorch_lightning import LightningModule, Trainer

from groundtell.callbacks.evaluation import Evaluation
from groundtell.data.batch import Batch
from groundtell.errors import InputError
from groundtell.metrics import built_in
from groundtell.metrics.processes import from_every_process
from groundtell.metrics.score import percent
from groundtell.metrics.structure import NEIGHBOURS, class_sums, image_digest
from groundtell.objectives.object_terms import LabelEmbeddings
from groundtell.reports.figures import save_figure
from groundtell.reports.tsne import shown_objects, space_figure
from groundtell.settings import Count, Incidental
from groundtell.settings.ranges import Range

_MEASURES = ("mnno", "rho_vis", "c_inter", "c_intra")
_LIST = Range("a list such as [dog,cat]", lambda value: isinstance(value, list))
_BySpace = Mapping[str, torch.Tensor]
_SPACES = {"original": "/original", "projected": ""}  # with each one's ending of a key


class StructureEvaluation(Evaluation):
    """Scores how the objects' vectors are arranged, by class and beside the words' vectors. It
    uses the objects whose label has a word in the vocabulary.

    Args:
        neighbours: The k of mNNO, the overlap of nearest neighbours.
        every_epoch: Scores at each validation too, and not only at the end.
        maps: Draws t-SNE maps of the objects.
        classes: The labels whose objects the maps show; by default the commonest.
        extra_scores: It works if this has structure, or if `every_epoch` or `classes` is set.
    """

    describes = built_in.STRUCTURE

    def __init__(
        self,
        neighbours: Count = NEIGHBOURS,
        every_epoch: Incidental[bool] = False,
        maps: Incidental[bool] = True,
        classes: Incidental[Annotated[Sequence[str], _LIST]] = (),
        extra_scores: Incidental[Sequence[str]] = ("structure",),
    ) -> None:
        super().__init__()
        self.neighbours, self.every_epoch = neighbours, every_epoch
        self.maps, self.classes = maps, classes
        self.is_wanted = bool("structure" in extra_scores or every_epoch or classes)
        self.png: bytes | None = None  # the maps that it drew

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._names = [n.split(",")[0] for n in trainer.datamodule.info.label_names]  # type: ignore[attr-defined]
        if unknown := [name for name in self.classes if name not in self._names]:
            raise InputError(
                f"callbacks.structure.classes names {unknown[0]}, which is no region label of "
                "this corpus. Correct it."
            )

    def start(self) -> None:
        self._is_due = self.is_wanted and (self.final or self.every_epoch)
        # By image: its objects' labels, and their vectors in each space.
        self._objects: dict[str, tuple[torch.Tensor, ...]] = {}
        if self._is_due:
            embed = LabelEmbeddings(self.data.info).to(self.device)
            labels = torch.arange(len(self._names) + 1, device=self.device)
            words, self._has_word = embed(labels, self.network.embedding)
            self._words = words.detach().float().cpu()

    def add(self, outputs: Mapping[str, Any], batch: Batch) -> None:
        if not self._is_due:
            return
        regions = batch.regions
        counted = regions.mask & self._has_word[regions.labels]
        spaces = self.network.region_inputs(regions).float(), outputs["images"].objects.float()
        sizes = counted.sum(1).tolist()
        parts = (
            values.detach()[counted].cpu().split(sizes) for values in (regions.labels, *spaces)
        )
        self._objects |= zip(batch.ids, zip(*parts, strict=True), strict=True)

    def finish(self) -> Mapping[str, float]:
        if not self._is_due:
            return {}
        images = dict(ChainMap(*from_every_process(self._objects)))
        ordered = (images[image] for image in sorted(images, key=image_digest))
        labels, *vectors = map(torch.cat, zip(*ordered, strict=True))
        del images, self._objects
        scores, sums, spaces = dict[str, float](), {}, dict(zip(_SPACES, vectors, strict=True))
        for space in spaces if len(labels) else ():
            by_class = class_sums(spaces[space], labels)
            measures, sums[space] = by_class.scores(self._words, self.neighbours), by_class.raw
            scores |= {name + _SPACES[space]: v for name, v in percent(measures).items()}
        if missing := [name for name in _MEASURES if name not in scores]:
            self.note(f"No {', '.join(missing)}: too few regions have a label in the vocabulary.")
        if self.folder and self.maps and "mnno" in scores and self.split == self.data.shown_split:
            self._draw(labels, spaces, sums)
        return scores

    def _draw(self, labels: torch.Tensor, spaces: _BySpace, sums: _BySpace) -> None:
        assert self.folder
        chosen = [self._names.index(name) for name in self.classes]
        rows = shown_objects(labels, chosen)
        shown = {space: vectors[rows] for space, vectors in spaces.items()}
        synthetic = " (synthetic data)" if self.data.info.synthetic else ""
        title = f"t-SNE, {self.split} split{synthetic}"
        figure = space_figure(shown, labels, self._words, self._names, chosen, title, sums)
        self.png = save_figure(figure, self.folder, "tsne")
