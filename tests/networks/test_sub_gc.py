"""Sub-GC against its definition, in sets and loops, and its published files."""

import os
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image

from groundtell.data.batch import Sentences
from groundtell.datamodules.corpus import Corpus
from groundtell.networks.layers.scene_graph import built_edges
from tests.literal_rivals import decode, image_alone, nll
from tests.support import (
    CAPTIONS,
    assert_same_with_gradients,
    means,
    network,
    on,
    random_regions,
    read,
    sentences,
    write,
)

LABELS = {3: 0, 4: 1, 6: 2}  # dog, cat and light, and the labels that they name


def scattered_regions():
    regions = random_regions((9, 1, 7))
    corners = torch.rand(3, 9, 2) * 45
    return regions._replace(boxes=torch.cat([corners, corners + 5], -1))


def edges_of(image):
    boxes, places = image.boxes[0], range(image.mask.shape[1])
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2

    def nearest(i):
        return min((j for j in places if j != i), key=lambda j: (centres[i] - centres[j]).norm())

    def overlap(i, j):
        return (boxes[i, :2].maximum(boxes[j, :2]) <= boxes[i, 2:].minimum(boxes[j, 2:])).all()

    pairs = combinations(places, 2)
    return [(i, j) for i, j in pairs if overlap(i, j) or nearest(i) == j or nearest(j) == i]


def nodes_of(model, image):
    """Both published layers. The first one's predicates are noise, and must not matter."""
    edges, graph = edges_of(image), model.graph
    labels = model.label_projection(model.label_embedding(image.labels[0] + 1))
    start = (model.appearance(image.features[0].double()) + labels).relu()
    x, e = list(start), [torch.randn_like(start[0]) for _ in edges]

    def collected(sources, each):
        return (sum(map(each, sources)) / len(sources)).relu() if sources else 0 * start[0]

    def node(i, e):
        sides = ([v for v, ends in zip(e, edges, strict=True) if ends[s] == i] for s in (0, 1))
        return sum(map(collected, sides, graph.to_nodes)) / 2

    for _ in range(2):
        from_ends = [sum(map(collected, ([x[i]], [x[j]]), graph.to_edges)) / 2 for i, j in edges]
        x, e = [node(i, e) for i in range(len(x))], from_ends
    return start + torch.stack(x)


def grown(image, seeds):
    labels = image.labels[0].tolist()
    alike = {i for i, own in enumerate(labels) for s in seeds if i == s or own == labels[s] >= 0}
    return alike | {end for ends in edges_of(image) if alike & set(ends) for end in ends}


def candidates_of(model, image):
    count = image.mask.shape[1]
    return [grown(image, {int(seed * count) for seed in seeds}) for seeds in model.seeds.tolist()]


def pooled(nodes, graph):
    own = nodes[sorted(graph)]
    return torch.cat([own.amax(0), own.mean(0)])


def overlap(first, second):
    return len(first & second) / len(first | second)


def test_built_edges_join_regions_that_overlap_or_are_nearest():
    regions = scattered_regions()
    found = built_edges(regions)
    for b in range(3):
        ours = sorted(map(tuple, found.values[b][found.mask[b]].tolist()))
        assert ours == edges_of(image_alone(regions, b))
    assert built_edges(random_regions((30,))).mask.sum() == 64


@pytest.mark.parametrize("seed", range(3))
def test_the_loss_equals_its_equations(seed):
    torch.manual_seed(seed)
    model, regions, noise = network("sub_gc"), scattered_regions(), torch.rand(3, 2, 10)
    words, proposals = [], []
    for b, captions in enumerate(CAPTIONS):
        image = image_alone(regions, b)
        nodes, graphs, labels = nodes_of(model, image), candidates_of(model, image), image.labels[0]
        everything = set(range(len(nodes)))
        named = [{i for i in everything if labels[i] in map(LABELS.get, c)} for c in captions]
        own = [grown(image, seeds) or everything for seeds in named]
        matches = [[s for s, g in enumerate(graphs) if overlap(g, o) >= 0.75] for o in own]
        sharing = [sum(s in each for each in matches) for s in range(len(graphs))]
        for k, caption in enumerate(captions):
            u = noise[b, k].tolist()
            drawn = sorted((-(u[s] ** sharing[s]), s) for s in matches[k])
            rest = sorted((n > 0, -u[s], s) for s, n in enumerate(sharing) if s not in matches[k])
            positives = [*(graphs[s] for _, s in drawn), own[k], own[k]][:2]
            high = [model.proposal(pooled(nodes, graph))[0] for graph in positives]
            low = [model.proposal(pooled(nodes, graphs[s]))[0] for *_, s in rest[:2]]
            proposals += [-F.logsigmoid(x) for x in high] + [-F.logsigmoid(-x) for x in low]
            best = positives[int(high[1] > high[0])]
            v, x = model.overview(pooled(nodes.detach(), best)), model.node_block(nodes)
            words += nll(decode(model, v, x[sorted(best)], [*caption, 0])[0], [*caption, 0])
    ours = means(model.loss_terms(model.encode(regions), sentences(), noise))
    for name, values in (("cross_entropy", words), ("proposal", proposals)):
        assert_same_with_gradients(ours[name], sum(values) / len(values), list(model.parameters()))


def test_captions_come_from_the_best_sub_graphs_that_differ():
    model, regions = network("sub_gc").eval(), scattered_regions()
    for parameter in model.proposal.parameters():
        parameter.data *= 0.1  # so that no score saturates
    image = image_alone(regions, 0)
    nodes, kept = nodes_of(model, image), []
    graphs = sorted(candidates_of(model, image), key=lambda g: -model.proposal(pooled(nodes, g)))
    for graph in graphs:
        if all(overlap(graph, earlier) <= 0.75 for earlier in kept):
            kept.append(graph)
    views = model.views(model.encode(regions), len(kept))
    assert len(kept) > 1
    for view, graph in zip(views, kept, strict=True):
        attention = model.read(view, Sentences.of([[[2]]] * 3)).alignments["attention"][0, 0, 0]
        assert set(attention.exp().nonzero()[:, 0].tolist()) == graph


class Runs:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.fixture
def published(cli):
    """Eight images in the published layout, and the command that prepares them."""
    random, images = np.random.default_rng(0), []
    for folder in ("graphs", "masks", "pictures"):
        Path(folder).mkdir()
    for i in range(8):
        graph = {
            "object_fmap": random.random((4, 6), np.float32),
            "object_dist": np.eye(5)[[1, 2, 4, 2]] + [9, 0, 0, 0, 0],
            "boxes": np.float32([[0, 0, 148, 74]] * 4),
            "rel_ind": np.array([[0.0, 1], [3, i % 3]]),
            "pred_dist": random.random((2, 21)),
        }
        masks = [[0, np.arange(4) <= s % 4, np.ones(2), np.zeros((1, 2))] for s in range(7)]
        np.savez_compressed(f"graphs/{i}.npz", feat=graph)
        np.savez(f"masks/{i}.npz", feat={"node_iou_mtx": np.eye(5), "subgraph_mask_list": masks})
        split = ("train", "train", "val", "test")[i % 4]
        images.append({"filename": f"{i}.jpg", "split": split, "sentences": [{"raw": "a dog"}]})
        Image.new("RGB", (296, 100)).save(f"pictures/{i}.jpg")
    Path("names.txt").write_text("cat\ndog\nhat\nman\n")
    readers = "groundtell.datamodules.readers.scene_graphs"
    return [
        *("task=prepare", f"captions={write('captions.json', {'images': images})}"),
        *(
            "features=graphs",
            "label_names=names.txt",
            "images=pictures",
            "min_count=1",
            "out=graphs.h5",
        ),
        *(f"extras.edges._target_={readers}.edges", "extras.edges.path=graphs"),
        *(f"extras.sub_graphs._target_={readers}.sub_graphs", "extras.sub_graphs.path=masks"),
    ]


def test_the_published_files_are_read_and_trained_on(cli, published):
    cli(*published)
    corpus = Corpus("graphs.h5")
    image = corpus.regions(corpus.positions["2"])
    assert image.labels.tolist() == [0, 1, 3, 1]
    assert image.boxes[0].tolist() == [0, 0, 74, 37]
    assert image.extras["edges"].tolist() == [[0, 1], [3, 2]]
    assert image.extras["sub_graphs"].sum(1).tolist() == [2, 3]  # without the references' five
    cli(*on("graphs.h5"), "model=sub_gc", "model.graphs=stored", "evaluate_on=[]", "out=run")
    cli("task=caption", "checkpoint=run", "n_best=2", "draw=false", "out=written")
    assert len(read("written/captions.json")) == 4


@pytest.mark.parametrize("file", ["graphs/5.npz", "masks/5.npz"])
def test_a_pickle_that_names_code_or_is_cut_short_is_refused(file, cli, published):
    whole = Path(file).read_bytes()
    np.savez(file, feat={"boxes": Runs()})
    message = cli.refuses(*published)
    assert "5.npz" in message and "mkdir, which is never loaded" in message
    assert not Path("ran").exists()
    Path(file).write_bytes(whole[:200])
    assert "cut short" in cli.refuses(*published)
