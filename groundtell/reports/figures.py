"""Reading a run's logs, saving a figure, and the t-SNE maps."""

import csv
import io
from collections.abc import Mapping, Sequence
from pathlib import Path

import matplotlib
import numpy as np
import torch
import torch.nn.functional as F
from matplotlib.figure import Figure
from torch import Tensor

from groundtell.storage.files import write_bytes

History = dict[str, dict[int, float]]  # metric → update → value
_MAPPED_CLASSES, _SHOWN_CLASSES, _OBJECTS_PER_CLASS = 65, 8, 60


def read_history(folder: Path) -> History:
    """A run's CSV logs. A later attempt replaces the steps that it repeated."""
    history: History = {}
    paths = folder.glob("logs/version_*/metrics.csv")
    for path in sorted(paths, key=lambda path: int(path.parent.name.rpartition("_")[2])):
        with path.open(newline="", encoding="utf-8") as file:
            for row in csv.DictReader(file):
                if None in row or None in row.values():  # cut short by a kill
                    continue
                for name, value in row.items():
                    if value and "/" in name:
                        history.setdefault(name, {})[int(row["step"]) + 1] = float(value)
    return history


def _encoded(figure: Figure, kind: str, dpi: int = 200) -> bytes:
    encoded = io.BytesIO()
    with matplotlib.rc_context({"pdf.fonttype": 42}):  # conferences refuse Type 3 fonts
        figure.savefig(encoded, format=kind, dpi=dpi)
    return encoded.getvalue()


def figure_files(name: str) -> list[str]:
    return [f"figures/{name}.{kind}" for kind in ("png", "pdf", "svg")]


def save_figure(figure: Figure, folder: Path, name: str, dpi: int = 110) -> bytes:
    """Writes `figures/<name>` as PNG, PDF and SVG, and returns the PNG."""
    first, *others = (folder / file for file in figure_files(name))
    write_bytes(first, png := _encoded(figure, "png", dpi))
    figure.set_layout_engine("none")  # the layout stands, and is most of the work
    for path in others:
        write_bytes(path, _encoded(figure, path.suffix[1:]))
    return png


def _tsne(vectors: Tensor) -> np.ndarray:
    from sklearn.manifold import TSNE  # slow to import

    perplexity = min(20.0, (len(vectors) - 1) / 3)
    model = TSNE(
        perplexity=perplexity, metric="cosine", init="random", random_state=0, max_iter=500
    )
    return np.asarray(model.fit_transform(vectors.numpy()))


def _mapped_classes(labels: Tensor, chosen: Sequence[int]) -> tuple[list[int], dict[int, Tensor]]:
    """The classes whose centroids are mapped, and the rows of the objects shown, by class."""
    classes, counts = labels.unique(return_counts=True)
    common = classes[counts.argsort(descending=True, stable=True)].tolist()[:_MAPPED_CLASSES]
    shown = [c for c in chosen if c in classes] or common[:_SHOWN_CLASSES]
    return common, {c: (labels == c).nonzero()[:_OBJECTS_PER_CLASS, 0] for c in shown}


def shown_objects(labels: Tensor, chosen: Sequence[int] = ()) -> Tensor:
    """The rows of the few objects that `space_figure` shows one by one."""
    return torch.cat([*_mapped_classes(labels, chosen)[1].values()])


def space_figure(
    spaces: Mapping[str, Tensor],  # each [N, D]
    labels: Tensor,  # [N]
    label_embeddings: Tensor,  # [C, E]
    names: Sequence[str],
    chosen: Sequence[int] = (),
    title: str = "",
    class_sums: Mapping[str, Tensor] | None = None,  # each with a row for each of labels.unique()
) -> Figure:
    """For each space, t-SNE of class centroids with their words, and of some classes' objects.

    Beside `class_sums`, `spaces` holds only the rows of `shown_objects`.
    """
    common, shown = _mapped_classes(labels, chosen)
    members = list(shown.values())
    figure = Figure(figsize=(6.5 * len(spaces), 11), layout="constrained")
    figure.suptitle(title)
    grid = figure.subplots(2, len(spaces), squeeze=False, subplot_kw={"xticks": [], "yticks": []})
    for (above, below), (space, vectors) in zip(grid.T, spaces.items(), strict=True):
        centroids = vectors.new_zeros(len(names), vectors.shape[1])
        if class_sums is None:
            centroids.index_add_(0, labels, vectors)
            vectors = vectors[torch.cat(members)]
        else:
            centroids[labels.unique()] = class_sums[space].to(centroids)
        points = _tsne(_similarity_profiles(centroids[common], label_embeddings[common]))
        objects, words = np.split(points, 2)
        above.plot(*np.stack([objects, words]).transpose(2, 0, 1), color="0.88", zorder=0)
        above.scatter(*objects.T, s=14, label="class centroid")
        above.scatter(*words.T, s=14, marker="x", label="word embedding")
        for c, point in zip(common, objects, strict=True):
            above.annotate(names[c], point, fontsize=7, parse_math=False)
        above.set_title(f"{space}: centroids and words")
        above.legend(fontsize=8)

        if len(vectors) > 1:
            groups = np.split(_tsne(vectors), np.cumsum([len(m) for m in members])[:-1])
            dots = [below.scatter(*group.T, s=10) for group in groups]
            for text in below.legend(dots, [names[c] for c in shown], fontsize=8).get_texts():
                text.set_parse_math(False)
        below.set_title(f"{space}: objects")
    return figure


def _similarity_profiles(centroids: Tensor, words: Tensor) -> Tensor:
    """Puts two spaces on one map: a point becomes its centred cosines to its space's classes."""

    def profile(vectors: Tensor) -> Tensor:
        unit = F.normalize(vectors, dim=1)
        similarity = (unit @ unit.T).fill_diagonal_(float("nan"))
        return (similarity - similarity.nanmean(1, keepdim=True)).nan_to_num()

    return torch.cat([profile(centroids), profile(words)])
