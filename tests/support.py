"""Small models, batches and commands that several test files use."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch
import yaml

from groundtell.data.batch import Regions, Sentences
from groundtell.data.info import CorpusInfo
from groundtell.data.word_vectors import WordVectors
from groundtell.networks.butd import Butd
from groundtell.networks.captioner import Mean
from groundtell.networks.cyclical import Cyclical
from groundtell.networks.dpa import Dpa
from groundtell.networks.gvd import Gvd
from groundtell.networks.gvd_cvae import GvdCvae
from groundtell.networks.gvd_cvae_plus import GvdCvaePlus
from groundtell.networks.latent_transformer import LatentTransformer
from groundtell.networks.pos_scan import PosScan
from groundtell.networks.sub_gc import SubGc
from groundtell.networks.transformer import Transformer
from groundtell.networks.updown import UpDown
from groundtell.reports.curves import read_history

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared" / "data"
MODELS = sorted(path.stem for path in (ROOT / "conf/model").glob("*.yaml"))
needs_java = pytest.mark.skipif(not shutil.which("java"), reason="no Java")

NO_JAVA = ("scoring.meteor=never", "scoring.spice=never")
SCORED = (*NO_JAVA, "callbacks.structure.maps=false", "callbacks.gallery.images=0")
SCORED += ("callbacks.gallery.curves=false",)
PLAIN = (
    *NO_JAVA,
    "trainer.enable_progress_bar=false",
    "trainer.accelerator=cpu",
    "callbacks.structure.maps=false",
    "callbacks.gallery.images=0",
    "callbacks.gallery.curves=false",
)
BRIEF = (*PLAIN, "logger=csv", "trainer.max_epochs=1", "trainer.log_every_n_steps=1")
QUICK = (
    *BRIEF,
    "data.train_images=40",
    "data.val_images=9",
    "data.test_images=7",
    "data.eval_batch_images=4",
)

TINY_CHECK = ["task=check", "check.size=tiny", "check.repeats=1"] + [
    f"check.workload.{key}"
    for key in ("images=2", "regions=4", "feature_size=8", "vocabulary=30", "max_words=5")
]

INFO = CorpusInfo(
    words=["<end>", "<unk>", "a", "dog", "cat", "traffic", "light"],
    word_classes=[-1, -1, -1, 0, 1, -1, -1],
    classes=["dog", "cat"],
    label_names=["dog", "cat", "traffic light", "zebra"],
    feature_size=6,
    overview_size=6,
)
WITH_LOGITS = replace(INFO, has_logits=True)
WITH_ENCODER = replace(WITH_LOGITS, has_global_features=True, has_global_words=True)
_SIZES = {"hidden_size": 8, "embedding_size": 5, "attention_size": 4, "dropout": 0.0}
_CVAE = {**_SIZES, "appearance_size": 7, "location_size": 3, "samples": 3}
_MENDED = {**_CVAE, "decoder_evidence": 0.7, "posterior_evidence": 1.1, "predict_by": "mean"}
_MENDED |= {"clipped_words": "groundable", "latent_words": "groundable"}
_LAYERS = {"hidden_size": 8, "heads": 2, "feed_forward_size": 5, "encoder_layers": 2}
_LAYERS |= {"decoder_layers": 2, "dropout": 0.0, "region_dropout": 0.0}
_LATENT = {**_LAYERS, "attention_size": 4, "decoder_evidence": 0.7}
_TOKENS = {"global_tokens": 2, "token_dropout": 0.0}
_BEST = _TOKENS | dict.fromkeys(
    ["reads_boxes", "presence", "global_presence", "shared_words"], True
)
NETWORKS = {
    "evidence": lambda: GvdCvae(INFO, estimator="exact", **_MENDED),
    "evidence_logits": lambda: GvdCvae(WITH_ENCODER, estimator="exact", **_MENDED),
    "evidence_gumbel": lambda: GvdCvae(INFO, **_MENDED),
    "evidence_marginal": lambda: GvdCvae(INFO, estimator="marginal", **_MENDED),
    "evidence_all_words": lambda: GvdCvae(INFO, **_MENDED | {"latent_words": "all"}),
    "evidence_elbo": lambda: GvdCvae(INFO, estimator="exact", elbo_weight=1, **_MENDED),
    "evidence_soft": lambda: GvdCvae(INFO, elbo_weight=0, **_MENDED),
    "sentence": lambda: GvdCvae(INFO, estimator="exact", inference="sentence", **_MENDED),
    "gumbel": lambda: GvdCvae(INFO, **_CVAE),
    "exact": lambda: GvdCvae(INFO, estimator="exact", **_CVAE),
    "elbo": lambda: GvdCvae(INFO, estimator="exact", elbo_weight=1, **_CVAE),
    "marginal": lambda: GvdCvae(INFO, estimator="marginal", **_CVAE),
    "soft": lambda: GvdCvae(INFO, elbo_weight=0, **_CVAE),
    "updown": lambda: UpDown(INFO, object_size=7, **_SIZES),
    "updown_mlp": lambda: UpDown(INFO, object_size=7, projection="mlp", **_SIZES),
    "one_hot": lambda: UpDown(INFO, object_size=7, one_hot=True, **_SIZES),
    "transformer": lambda: Transformer(INFO, **_LAYERS),
    "transformer_gpt2": lambda: Transformer(INFO, style="gpt2", **_LAYERS),
    "latent_marginal": lambda: LatentTransformer(INFO, estimator="marginal", **_LATENT),
    "latent_elbo": lambda: LatentTransformer(WITH_LOGITS, estimator="exact", **_LATENT),
    "latent_best": lambda: LatentTransformer(WITH_ENCODER, **_BEST, **_LATENT),
    "latent_overview": lambda: LatentTransformer(
        INFO, estimator="marginal", layers_see="overview", latent_words="all", **_LATENT
    ),
}
_GVD = {**_SIZES, "appearance_size": 7, "location_size": 3}
RIVALS = {
    "gvd": lambda: Gvd(INFO, **_GVD),
    "gvd_supervised": lambda: Gvd(INFO, self_attention=True, **_GVD),
    "butd": lambda: Butd(INFO, **_SIZES),
    "cyclical": lambda: Cyclical(INFO, encoder="gvd", **_GVD),
    "dpa": lambda: Dpa(INFO, encoder="gvd", **_GVD),
    "dpa_shielded": lambda: Dpa(INFO, encoder="gvd", prophet_trains="itself", **_GVD),
    "pos_scan": lambda: PosScan(INFO, **_SIZES),
}
_ALL = NETWORKS | RIVALS | {"plus": lambda: GvdCvaePlus(INFO, context=True, **_GVD)}
_ALL["sub_gc"] = lambda: SubGc(INFO, sub_graphs=9, **_SIZES)
CAPTIONS = [[[2, 3, 4, 5], [3]], [[6, 1, 2]], [[4, 4], [2, 5, 6, 3, 2]]]


def network(name):
    """In float64, with weights large enough that every part matters."""
    built = _ALL[name]().double()
    for parameter in built.parameters():
        torch.nn.init.normal_(parameter, std=0.6)
    for part in built.evidence_parts():
        part.mean.normal_()
        part.vectors[3:].normal_()
        if part.has_logits:
            part.detector_queries[3:].normal_()
            part.usual_peaks.uniform_(0.5, 2)
        built.take_evidence(part)
    names = WordVectors("", INFO.words[3:], torch.eye(4, INFO.overview_size).numpy())
    built.fit_global_feature(lambda: [random_regions((1,) * 9)], names)
    return built


def means(terms):
    return {name: t.total / t.items if isinstance(t, Mean) else t for name, t in terms.items()}


def random_regions(counts=(4, 1, 3)):
    """Padding holds noise, so that a missing mask shows."""
    shape = (len(counts), max(counts))
    return Regions(
        features=torch.randn(*shape, INFO.feature_size),
        overview=torch.randn(len(counts), INFO.overview_size),
        boxes=(torch.rand(*shape, 4) * 50).sort(-1).values,
        labels=torch.randint(-1, len(INFO.label_names), shape),
        scores=torch.rand(shape),
        mask=torch.arange(max(counts)) < torch.tensor(counts)[:, None],
        sizes=torch.tensor([[60, 50]] * len(counts)),
        logit_terms=torch.linspace(-1, 3, 2 * shape[0] * shape[1]).view(*shape, 2),
    )


def sentences():
    return Sentences.of(CAPTIONS)


def assert_same_with_gradients(ours, expected, inputs, **tolerance):
    torch.testing.assert_close(ours, expected, **tolerance)
    gradients = [
        torch.autograd.grad(value, inputs, retain_graph=True, materialize_grads=True)
        for value in (ours, expected)
    ]
    torch.testing.assert_close(*gradients, **tolerance)


def read(path):
    return json.loads(Path(path).read_text())


def config_of(folder):
    return yaml.safe_load(Path(folder, "config.yaml").read_text("utf-8"))


def write(path, value):
    Path(path).write_text(json.dumps(value))
    return path


def weights(checkpoint):
    return torch.load(checkpoint, weights_only=True)["state_dict"]


def run_process(*arguments, **options):
    command = [sys.executable, ROOT / "run.py", *arguments]
    options = {"env": {**os.environ, "OMP_NUM_THREADS": "1"}, "capture_output": True, **options}
    return subprocess.run(command, text=True, timeout=600, **options)


def on(path):
    return (*BRIEF, "data=corpus", f"data.path={path}", "size=tiny", "data.eval_batch_images=4")


def logged(folder, name):
    return list(read_history(Path(folder))[name].values())


def assert_same_weights(first, second, **tolerance):
    tolerance = tolerance or {"rtol": 0, "atol": 0}
    torch.testing.assert_close(
        weights(f"{first}/last.ckpt"), weights(f"{second}/last.ckpt"), **tolerance
    )
