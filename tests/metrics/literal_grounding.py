"""The official scorer and the training-free baselines, one word at a time."""

from collections import defaultdict
from statistics import fmean

import numpy as np

from groundtell.data.boxes import area, hits, iou
from groundtell.text.lemmas import lemma


def given_trials(references, results):
    trials = []
    for image, captions in references.items():
        for k, caption in enumerate(captions):
            entry = results[image][k] if image in results else {"idx_in_sent": []}
            for word in caption.annotations:
                hit = word.position in entry["idx_in_sent"] and bool(
                    hits(entry["bbox"][entry["idx_in_sent"].index(word.position)], word.box)
                )
                trials.append((image, word.name, hit))
    return {"box_acc": trials}


def generated_trials(references, results):
    trials = {f"{side}_{mode}": [] for side in ("precision", "recall") for mode in ("all", "loc")}

    def add(side, modes, *trial):
        for mode in modes:
            trials[f"{side}_{mode}"].append(trial)

    for image, captions in references.items():
        for caption in captions:
            if image not in results:
                for word in caption.annotations:
                    add("recall", ("all", "loc"), image, word.name, False)
                continue
            (entry,) = results[image]
            first_box = {w.name: w.box for w in sorted(caption.annotations, reverse=True)}
            boxed = {word.position for word in caption.annotations}
            excused = {lemma(t) for at, t in enumerate(caption.tokens) if t and at not in boxed}
            for name, box in zip(entry["clss"], entry["bbox"], strict=True):
                if name in first_box:
                    add("precision", ("all", "loc"), image, name, bool(hits(box, first_box[name])))
                elif lemma(name) not in excused:
                    add("precision", ("all",), image, name, False)
            for word in caption.annotations:
                if word.name in entry["clss"]:
                    box = entry["bbox"][entry["clss"].index(word.name)]
                    add("recall", ("all", "loc"), image, word.name, bool(hits(box, word.box)))
                else:
                    add("recall", ("all",), image, word.name, False)
    return trials


def rates(trials):
    by_class = defaultdict(list)
    for _, name, hit in trials:
        by_class[name].append(hit)
    return {name: fmean(own) for name, own in by_class.items()}


def scores(references, given, generated):
    found = {"box_acc": fmean(rates(given_trials(references, given)["box_acc"]).values())}
    classes = {w.name for i in generated for c in references[i] for w in c.annotations}
    for name, trials in generated_trials(references, generated).items():
        found[name] = sum(rates(trials).values()) / len(classes)
    for mode in ("all", "loc"):
        precision, recall = found[f"precision_{mode}"], found[f"recall_{mode}"]
        found[f"f1_{mode}"] = 2 * precision * recall / (precision + recall or 1)
    return found


def candidates(labels, word, label_names):
    matching = np.array([label >= 0 and label_names[label] == word.name for label in labels])
    return matching | ~matching.any()


def baseline_boxes(boxes, labels, confidence, word, label_names):
    salience = np.where(candidates(labels, word, label_names), area(boxes) * confidence, -np.inf)
    ranks = {"largest": area(boxes), "top_score": confidence, "label_match": salience}
    ranks["ceiling"] = iou(boxes, word.box)
    return {name: boxes[own.argmax()].tolist() for name, own in ranks.items()}
