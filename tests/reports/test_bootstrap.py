"""The paired bootstrap over images and seeds."""

import numpy as np
import pytest
from scipy import stats

from groundtell.datamodules.corpus import Corpus
from groundtell.evaluation.result import Result
from groundtell.metrics.captions import ReferenceSet
from groundtell.metrics.grounding import BoxAccuracy, GroundingF1
from groundtell.reports.bootstrap import Bootstrap
from tests.support import read, write


def test_a_resample_scores_as_the_metrics_do_on_the_drawn_images(report, corpus):
    run, references = Result.load(report / "cvae-seed1", 1), Corpus(corpus).references("test")
    bootstrap, ids = Bootstrap(100), list(references)
    drawn = [
        image
        for image, n in zip(ids, bootstrap.counts(ids)[:, 3], strict=True)
        for _ in range(int(n))
    ]
    assert len(set(drawn)) < len(drawn) == 7
    copies = dict(enumerate(references[image] for image in drawn))
    expected = {}
    for metric, name in ((BoxAccuracy(copies), "posterior"), (GroundingF1(copies), "generated")):
        submitted = read(run.folder / f"grounding_test_{name}.json")["results"]
        metric.update(list(copies), [submitted[image] for image in drawn])
        expected |= {key: 100 * float(value) for key, value in metric.compute().items()}
    captions = {e["image_id"]: e["caption"] for e in read(run.folder / "captions_test.json")}
    texts = ReferenceSet({i: [c.text for c in own] for i, own in copies.items()})
    expected |= {k: 100 * v for k, v in texts.score([captions[i] for i in drawn]).overall.items()}
    for key in ("box_acc", "f1_all", "f1_loc", "bleu2", "rouge_l"):
        assert expected[key] > 0
        assert bootstrap._resampled(run, "test", key)[3] == pytest.approx(expected[key])


def runs_with(root, cider):
    """Run folders from per-image scores [seeds, images]."""
    for seed, scores in enumerate(cider):
        (root / str(seed) / "details").mkdir(parents=True)
        write(root / str(seed) / "metrics.json", {"test/cider": scores.mean()})
        write(root / str(seed) / "details/per_image_test.json", {"cider": dict(enumerate(scores))})
    return [Result.load(root / str(seed), seed) for seed in range(len(cider))]


def test_pairing_cancels_what_rows_share_and_keeps_what_they_do_not(tmp_path):
    random, bootstrap = np.random.default_rng(0), Bootstrap()
    base = random.normal(50, 30, 400) + random.normal(0, 3, (5, 1))
    by_image, by_seed = random.normal(1, 4, 400), np.array([[-2.0], [-1], [0], [1], [2]])
    draws = {
        name: bootstrap.draws(
            runs_with(tmp_path / name, base + gain), "test", "cider", "test/cider"
        )
        for name, gain in (("base", 0), ("same", 2), ("images", by_image), ("seeds", by_seed))
    }
    assert draws["same"].minus(draws["base"]).interval[:2] == pytest.approx((2, 2))
    for name, gain in (("images", by_image), ("seeds", by_seed)):
        reach = stats.t.ppf(0.975, len(gain) - 1) * gain.std(ddof=1) / len(gain) ** 0.5
        found = np.array(draws[name].minus(draws["base"]).interval[:2]) - gain.mean()
        assert found == pytest.approx([-reach, reach], rel=0.15)
