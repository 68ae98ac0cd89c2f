"""The t-SNE maps of a model's space of objects."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from matplotlib.figure import Figure
from torch import Tensor

_MAPPED_CLASSES, _SHOWN_CLASSES, _OBJECTS_PER_CLASS = 65, 8, 60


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
