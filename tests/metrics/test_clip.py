"""CLIPScore on a tiny random CLIP, against torchmetrics and the paper's formulas."""

import string
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from torchmetrics.functional.multimodal import clip_score

from groundtell.metrics import clip
from groundtell.metrics.clip import ClipScorer
from tests.support import NO_JAVA, read, write
from tests.tasks.score.support import SCORE, TEXTS, WRITTEN, rows


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    tokens = [c + end for c in string.ascii_lowercase + "." for end in ("", "</w>")]
    vocabulary = {t: at for at, t in enumerate([*tokens, "<|startoftext|>", "<|endoftext|>"])}
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    sizes |= {"num_attention_heads": 2}
    ends = {"bos_token_id": len(tokens), "eos_token_id": len(tokens) + 1}
    config = transformers.CLIPConfig(
        text_config=sizes | ends | {"vocab_size": len(vocabulary), "max_position_embeddings": 40},
        vision_config=sizes | {"image_size": 8, "patch_size": 4},
        projection_dim=4,
    )
    torch.manual_seed(3)
    transformers.CLIPModel(config).save_pretrained(folder := tmp_path_factory.mktemp("clip"))
    pictures = transformers.CLIPImageProcessor(size={"shortest_edge": 8}, crop_size=8)
    tokenizer = transformers.CLIPTokenizer(vocab=vocabulary, merges=[])
    transformers.CLIPProcessor(pictures, tokenizer).save_pretrained(folder)
    return str(folder)


def picture(image):
    colour = np.random.default_rng(int(image)).integers(0, 256, (3, 4, 3), dtype=np.uint8)
    return Image.fromarray(colour).resize((16, 12))


def test_scores_equal_torchmetrics_on_the_papers_scale(model, monkeypatch):
    monkeypatch.setattr(clip, "_IMAGES_AT_ONCE", 5)
    captions = {str(i): WRITTEN[i % 4 + 1] for i in range(12)}
    references = {str(i): [TEXTS[1 + k] for k in range(1 + i % 3)] for i in range(12)}
    scorer = ClipScorer(model)
    overall, found = scorer.score(captions, references, picture)

    def cosine(first, caption):
        """torchmetrics gives 100 times it, or 0 if it is negative."""
        return float(clip_score(first, f"A photo depicts {caption}", lambda: plain).detach()) / 100

    class Plain(transformers.CLIPModel):
        """torchmetrics expects bare vectors, as before transformers 5."""

        def get_image_features(self, *inputs):
            return super().get_image_features(*inputs).pooler_output

        def get_text_features(self, *inputs):
            return super().get_text_features(*inputs).pooler_output

    plain = Plain.from_pretrained(model), transformers.CLIPProcessor.from_pretrained(model)
    for at, (image, caption) in enumerate(captions.items()):
        own = 2.5 * cosine(torch.tensor(np.array(picture(image))).permute(2, 0, 1), caption)
        closest = max(cosine(f"A photo depicts {text}", caption) for text in references[image])
        assert found["clipscore"][at] == pytest.approx(own, abs=1e-5)
        harmonic = 2 / (1 / own + 1 / closest) if own and closest else 0
        assert found["refclipscore"][at] == pytest.approx(harmonic, abs=1e-5)
    assert overall == pytest.approx({name: np.mean(values) for name, values in found.items()})

    scorer.network.visual_projection.weight.data *= -1  # so each cosine changes its sign
    turned = scorer.score(captions, references, picture).per_image
    assert any(found["clipscore"])
    for name, values in turned.items():
        assert [value == 0 for value in values] == [value > 0 for value in found["clipscore"]], name


def test_task_score_gives_them_on_request(cli, model):
    write("r.json", TEXTS)
    write("p.json", rows(captions := WRITTEN | {4: "one red bus " * 30}))
    Path("photos").mkdir()
    for image in (1, 2, 3):
        picture(image).save(f"photos/{image}.png")
    keys = "scoring.clipscore=final", f"scoring.clip_model={model}", "images=photos"
    assert "no picture of 1 of the 4 images" in cli.refuses(*SCORE, *keys)
    picture(4).save("photos/4.png")
    cli(*SCORE, *keys)
    expected = ClipScorer(model).score(captions, {i: [text] for i, text in TEXTS.items()}, picture)
    for name, values in expected.per_image.items():
        assert [*read("scored/details/per_image_test.json")[name].values()] == pytest.approx(
            [100 * value for value in values]
        )
    assert "CLIP model" in Path("scored/config.yaml").read_text()
    assert "cannot be loaded" in cli.refuses(*SCORE, *keys, "scoring.clip_model=photos")
    assert "scoring.clipscore=final" in cli.refuses(*SCORE, "images=photos")


@pytest.mark.exhaustive
def test_an_evaluation_gives_what_task_score_gives_for_its_captions(cli, model, quick_run, corpus):
    keys = *NO_JAVA, "scoring.clipscore=final", f"scoring.clip_model={model}"
    light = "callbacks.structure.maps=false", "callbacks.gallery.images=0"
    data = "data=corpus", f"data.path={corpus}"
    cli("task=evaluate", f"checkpoint={quick_run}", *data, *keys, *light, "out=own")
    cli(*SCORE, "predictions=own/captions_test.json", f"references={corpus}", *keys)
    own, scored = read("own/metrics.json"), read("scored/metrics.json")
    for name in ("clipscore", "refclipscore"):
        assert own[f"test/{name}"] == pytest.approx(scored[name], abs=1e-3)
