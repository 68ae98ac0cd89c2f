"""The rivals' losses, one caption and one word at a time, on the fast networks' weights."""

import copy
from collections import defaultdict

import torch
import torch.nn.functional as F

from groundtell.data.batch import Regions
from groundtell.data.boxes import iou
from groundtell.text.vocabulary import END


def image_alone(regions, b):
    """Without its padding."""
    count = int(regions.mask[b].sum())
    ragged = ("features", "boxes", "labels", "scores", "mask", "logit_terms")
    parts = regions._asdict().items()
    return Regions(*(x[b : b + 1, :count] if n in ragged else x[b : b + 1] for n, x in parts))


def cell(gates, before):
    i, f, g, o = gates.chunk(4)
    after = f.sigmoid() * before + i.sigmoid() * g.tanh()
    return o.sigmoid() * after.tanh(), after


def attend(model, state, x):
    attention = model.attention
    return torch.tanh(attention.key(x) + attention.query(state)) @ attention.u


def decode(model, v, x, words, weights=None):
    """Each step's word log-probabilities and attention logits. `weights` replace the attention."""
    h1 = c1 = h2 = c2 = v.new_zeros(model.classifier.in_features)
    log_p, logits = [], []
    for t, previous in enumerate([END, *words[:-1]]):
        recurrent = torch.cat([h2, h1]) if model.feedback else h1
        gates = model.word_gates(model.embedding.weight[previous].relu()) + model.mean_gates(v)
        h1, c1 = cell(gates + model.attention_gates(recurrent), c1)
        logits.append(attend(model, h1, x))
        context = (logits[-1].softmax(0) if weights is None else weights[t]) @ x
        h2, c2 = cell(model.language_gates(torch.cat([context, h1, h2])), c2)
        log_p.append(model.classifier(h2).log_softmax(0))
    return log_p, logits


def nll(log_p, words):
    return [-row[word] for row, word in zip(log_p, words, strict=True)]


def two_directions(forward, backward, inputs):
    return (forward(inputs)[0] + backward(inputs.flip(0))[0].flip(0)) / 2


def matched(matcher, image, words, nouns):
    """S, and β for each word that counts."""
    regions = F.normalize(matcher.projection(image.features[0].double()), dim=1)
    states = two_directions(
        matcher.forward_gru, matcher.backward_gru, matcher.embedding.weight[words]
    )
    kept = [t for t, word in enumerate(words) if word in nouns] or list(range(len(words)))
    vectors = F.normalize(states[kept], dim=1)
    clipped = F.leaky_relu(vectors @ regions.T, 0.1)
    beta = (9 * clipped / clipped.norm(dim=0)).softmax(1)
    relevance = F.cosine_similarity(vectors, beta @ regions)
    return (6 * relevance).logsumexp(0) / 6, dict(zip(kept, beta, strict=True))


def matching_loss(matcher, regions, captions, nouns):
    pairs = [(b, [*words, END]) for b, image in enumerate(captions) for words in image]

    def score(b, words):
        return matched(matcher, image_alone(regions, b), words, nouns)[0]

    total = 0
    for b, words in pairs:
        rivals = [score(other, words) for other in range(len(captions)) if other != b]
        rivals += [score(b, other_words) for other, other_words in pairs if other != b]
        total = total + sum((0.2 + rival - score(b, words)).relu() for rival in rivals)
    return total


def rival_terms(name, model, regions, captions, targets=None, spans=None, nouns=()):
    """Each term's mean. `spans` gives, for a caption, the words that each word's prophet reads."""
    items = defaultdict(list)
    for b, image_captions in enumerate(captions):
        image = image_alone(regions, b)
        v, x = (part[0] for part in model.encoder(image))
        for layer in getattr(model, "relations", ()):
            x = layer(x[None])[0]
        for k, caption in enumerate(image_captions):
            words = [*caption, END]
            log_p, logits = decode(model, v, x, words)
            items["cross_entropy"] += nll(log_p, words)
            if name == "gvd_supervised":
                g = model.encoder.appearance(image.features[0].double())
                classes = g @ model.encoder.classes.weight.relu().T + model.encoder.classes.bias
                for t in range(len(words)):
                    c = int(targets.classes[b, k, t]) + 1
                    for i, overlap in enumerate(iou(image.boxes[0], targets.boxes[b, k, t])):
                        if c and overlap > 0.5:
                            grd = classes[:, c] + logits[t]
                            items["attention"].append(-logits[t].log_softmax(0)[i])
                            items["grounding"].append(-grd.log_softmax(0)[i])
                            items["classification"].append(-classes[i].log_softmax(0)[c])
            elif name == "cyclical":
                queries = [
                    model.localiser(model.embedding.weight[p.argmax()].relu()) for p in log_p
                ]
                located = [(model.attention.key(x) @ query).softmax(0) for query in queries]
                items["reconstruction"] += nll(decode(model, v, x, words, located)[0], words)
            elif name in ("dpa", "dpa_shielded"):
                # A copy of the decoder stands for weights that the prophet does not train.
                seen = (
                    (copy.deepcopy(model), v.detach(), x.detach())
                    if model.shielded
                    else (model, v, x)
                )
                embedded = seen[0].embedding.weight[words].relu()
                future = two_directions(model.forward_lstm, model.backward_lstm, embedded)
                each = [attend(seen[0], state, seen[2]).softmax(0) for state in future]
                read = spans[tuple(caption)]
                prophecy = [sum((each[j] / len(s) for j in s), 0 * each[0]) for s in read]
                counted = [bool(span) or not model.shielded for span in read]
                steps = zip(counted, prophecy, logits, strict=True)
                given = [
                    wanted if counts else own.softmax(0).detach() for counts, wanted, own in steps
                ]
                losses = nll(decode(*seen, words, given)[0], words)
                items["prophet"] += [
                    loss * counts for loss, counts in zip(losses, counted, strict=True)
                ]
                for span, own, wanted in zip(read, logits, prophecy, strict=True):
                    items["attention"].append((own.softmax(0) - wanted).abs().sum() * bool(span))
            elif name == "pos_scan":
                for t, beta in matched(model.matcher, image, words, nouns)[1].items():
                    if words[t] in nouns:
                        beta, alpha = beta.detach().clamp_min(1e-8), logits[t].softmax(0)
                        items["attention"].append(
                            (beta * (beta / alpha.clamp_min(1e-8)).log()).sum()
                        )
    return {term: torch.stack(values).mean() for term, values in items.items()}
