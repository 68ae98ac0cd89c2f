"""GVD-CVAE+ against its equations."""

import torch
import torch.nn.functional as F

from groundtell.networks.evidence import WordEvidence
from groundtell.networks.gvd_cvae_plus import GvdCvaePlus
from tests import literal_rivals
from tests.support import (
    CAPTIONS,
    INFO,
    assert_same_with_gradients,
    network,
    random_regions,
    sentences,
)


def test_a_prototype_is_the_mean_direction_of_the_regions_that_the_word_labels():
    model, regions = network("plus"), random_regions()
    regions.labels[:] = torch.tensor([[0, 2, 0, -1], [2, 0, 0, 0], [3, 1, 0, 2]])
    model.fit_statistics(lambda: [regions])
    real = regions.features[regions.mask].double()
    unit, labels = F.normalize(real - real.mean(0), dim=1), regions.labels[regions.mask]
    expected = torch.zeros(len(real), len(INFO.words)).double()
    for word, label in ((3, 0), (4, 1), (6, 2)):  # "light" names the label "traffic light"
        expected[:, word] = 10 * unit @ F.normalize(unit[labels == label].sum(0), dim=0)
    images = model.encode(regions)
    added = images.classifier.logits - model.region_classifier(images.regions)
    torch.testing.assert_close(added[regions.mask], expected)
    found = model.read(images, sentences()).alignments["prototype"]
    torch.testing.assert_close(found[0, 0, 1], expected[:4, 3].log_softmax(0))


def test_our_grounders_loss_equals_the_sum_over_regions():
    model, regions, batch = network("plus"), random_regions(), sentences()
    model.fit_statistics(lambda: [regions])
    expected = {"cross_entropy": 0, "marginal_nll": 0}
    for b, captions in enumerate(CAPTIONS):
        image = literal_rivals.image_alone(regions, b)
        v, x = (part[0] for part in model.encoder(image))
        from_regions = model.region_classifier(x) + model.prototypes(image.features)[0]
        for words in ([*caption, 0] for caption in captions):
            embedded = model.embedding.weight[[0, *words[:-1]]].relu()
            states, _ = model.language_lstm(torch.cat([v.expand(len(words), -1), embedded], 1))
            for s, y in zip(states, words, strict=True):
                prior = (
                    torch.tanh(model.prior.query(s) + model.prior.key(x)) @ model.prior.u
                ).softmax(0)
                a = model.state_classifier(s + model.context(prior @ x).tanh())
                expected["cross_entropy"] -= (a + prior @ from_regions).log_softmax(0)[y]
                expected["marginal_nll"] -= (prior @ (a + from_regions).softmax(1)[:, y]).log()
    for term, value in model.loss_terms(model.encode(regions), batch).items():
        assert_same_with_gradients(value, expected[term], list(model.parameters()))


def test_plus_points_by_the_evidence_and_a_share_of_the_prior():
    regions, batch = random_regions(), sentences()
    model = GvdCvaePlus(
        INFO, prototypes=False, prior_share=0.25, hidden_size=8, appearance_size=7, dropout=0
    )
    model.take_evidence(evidence := WordEvidence(INFO).fit(lambda: [regions]))
    found = model.read(model.encode(regions), batch).alignments
    prior, e = found["prior"][2, 1, 3, :3].exp(), evidence(regions.features)[2, :3, 3]
    expected = (2.5 * e).exp() * (0.25 * prior + 0.75 / 3)
    torch.testing.assert_close(
        found["tempered"][2, 1, 3].exp(), F.pad(expected / expected.sum(), (0, 1))
    )
