"""The loader of pretrained models: whole weights, and a Hub that is there or is not."""

import hashlib
import json
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from os import environ
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import unquote, urlsplit

import huggingface_hub
import pytest
import transformers
from PIL import Image
from safetensors.torch import load_file, save_file

from groundtell.errors import InputError
from groundtell.extraction import OwlVitExtractor, RoiExtractor, TextEncoder
from groundtell.metrics.clip import ClipScorer
from groundtell.systems import Pretrained
from tests import stand_ins

OWL, CAPTIONER = "google/owlvit-base-patch32", "HuggingFaceTB/SmolVLM-256M-Instruct"
PICTURES = [Image.new("RGB", (40, 30), "red")]
MAIN, CONVERTED = "a" * 40, "b" * 40


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("models"))
        stand_ins.write_pretrained(transformers)
    return folder


@pytest.fixture(autouse=True)
def models(written, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(written, tmp_path / "models"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def extract():
    return OwlVitExtractor(["dog"], resolution=64)(PICTURES)


USES = {
    "head": (OWL, "class_head.logit_shift.weight", extract),
    "text": (OWL, "text_projection", lambda: TextEncoder(OWL)(["dog"])),
    "grounder": (OWL, "box_head.dense1", lambda: Pretrained(None).detect(PICTURES, [["a dog"]])),
    "captioner": (CAPTIONER, "connector", lambda: Pretrained().write(PICTURES)),
    "backbone": ("microsoft/resnet-50", "convolution", lambda: RoiExtractor()(PICTURES)),
    "detr": ("facebook/detr-resnet-50", "bbox_predictor", lambda: RoiExtractor()(PICTURES)),
}


@pytest.mark.parametrize("fault", ["lacks", "has another shape for"])
@pytest.mark.parametrize("use", USES)
def test_a_weight_that_is_missing_or_misshapen_is_refused(use, fault):
    model, part, run = USES[use]
    weights = load_file(file := f"{model}/model.safetensors")
    name = next(name for name in sorted(weights) if part in name)
    values = weights.pop(name)
    if fault != "lacks":
        weights[name] = values.repeat_interleave(2, 0)
    save_file(weights, "changed")
    shutil.move("changed", file)
    with pytest.raises(InputError, match=f"{model}: is no whole .* {fault} the weights .*{part}"):
        run()


def test_layers_that_the_config_leaves_out_and_a_cut_file_are_refused():
    weights = load_file(file := Path(OWL, "model.safetensors"))
    more = {name.replace("layers.0", "layers.1"): v.clone() for name, v in weights.items()}
    save_file({name: values.clone() for name, values in weights.items()} | more, file)
    with pytest.raises(InputError, match="more layers than its config"):
        extract()
    file.write_bytes(file.read_bytes()[:5000])
    with pytest.raises(InputError, match="cannot be loaded"):
        extract()


def test_a_retrieval_checkpoint_is_no_captioner():
    layers = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    layers["num_hidden_layers"] = 1
    tokenizer = transformers.BertTokenizer(vocab={w: n for n, w in enumerate("abcdefgh")})
    config = transformers.BlipConfig(
        text_config=layers | {"vocab_size": 13, "bos_token_id": 1, "sep_token_id": 2},
        vision_config=layers | {"image_size": 32},
    )
    transformers.BlipForImageTextRetrieval(config).save_pretrained("blip")
    resizer = transformers.BlipImageProcessorPil(size={"height": 32, "width": 32})
    transformers.BlipProcessor(resizer, tokenizer).save_pretrained("blip")
    with pytest.raises(InputError, match="lacks the weights text_decoder"):
        Pretrained("blip", max_tokens=2).write(PICTURES)


class Hub(BaseHTTPRequestHandler):
    """Serves one model whose safetensors are only in a pull request, as CLIP's are."""

    def do_GET(self):
        self.server.asked.append(path := unquote(urlsplit(self.path).path))
        commit = CONVERTED if "refs/pr/7" in path or CONVERTED in path else MAIN
        files = {file.name: file.read_bytes() for file in Path(OWL).iterdir()}
        if commit == MAIN:
            del files["model.safetensors"]
        when = "2024-01-01T00:00:00.000Z"
        if "/resolve/" in path:
            answer = files.get(path.rpartition("/")[2])
        elif "/tree/" in path:
            answer = [
                {"type": "file", "path": name, "size": len(content), "oid": _oid(content)}
                for name, content in files.items()
            ]
        elif "/commits/" in path:
            entry = {"authors": [], "date": when, "title": "", "message": ""}
            answer = [entry | {"id": id} for id in (CONVERTED, MAIN)]
        elif path.endswith("/discussions"):
            request = {"title": "", "num": 7, "status": "open", "isPullRequest": True}
            request |= {"createdAt": when, "repo": {"name": "old/model", "type": "model"}}
            answer = {"count": 1, "start": 0, "discussions": [request]}
        else:
            siblings = [{"rfilename": name} for name in files]
            answer = {"id": "old/model", "sha": commit, "siblings": siblings}
        body = answer if isinstance(answer, bytes) else json.dumps(answer).encode()
        self.send_response(503 if self.server.is_down else 404 if answer is None else 200)
        headers = {"Content-Length": len(body), "X-Repo-Commit": commit, "ETag": _oid(body)}
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    do_HEAD = do_GET  # noqa: N815

    def log_message(self, *_):
        pass


def _oid(content):
    return hashlib.sha1(content).hexdigest()


@pytest.fixture
def hub(monkeypatch):
    """A server in the Hub's place, and an empty cache."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.asked, server.is_down = [], False
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        address, cache = f"http://127.0.0.1:{server.server_port}", str(Path("hub").resolve())
        constants = huggingface_hub.constants
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", cache)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(huggingface_hub.hf_api.api, "endpoint", address)
        variables = {"HF_ENDPOINT": address, "HF_HUB_CACHE": cache, "HF_HUB_OFFLINE": "0"}
        yield SimpleNamespace(server=server, variables=variables)
        server.shutdown()


def test_what_a_login_node_fetched_loads_without_a_request(hub):
    hub.server.is_down = True
    with pytest.raises(InputError, match=r"login node, run: python -m groundtell.fetch old/model$"):
        ClipScorer("old/model")
    assert sum("old/model" in path for path in hub.server.asked) == 1

    hub.server.is_down = False
    command = [sys.executable, "-m", "groundtell.fetch", "old/model"]
    root = {"PYTHONPATH": str(Path(__file__).parents[2])}
    subprocess.run(command, env=environ | hub.variables | root, check=True)
    hub.server.is_down, hub.server.asked = True, []
    ClipScorer("old/model")
    assert TextEncoder("old/model")(["dog"])[0].equal(TextEncoder(OWL)(["dog"])[0])
    assert not hub.server.asked


def test_a_cache_that_lacks_the_tokeniser_is_completed(hub):
    expected = TextEncoder("old/model")(["dog"])[0]
    for file in Path("hub/models--old--model/snapshots", MAIN).glob("tokenizer*"):
        file.unlink()
    assert TextEncoder("old/model")(["dog"])[0].equal(expected)


def test_a_cache_that_cannot_be_written_is_named(hub):
    Path("hub").write_text("a file in the folder's place")
    with pytest.raises(InputError, match="Set HF_HOME to a folder that you can write to"):
        TextEncoder("old/model")(["dog"])


def test_a_mistyped_folder_is_not_taken_for_a_missing_network(hub):
    with pytest.raises(InputError, match="is no folder, and no model"):
        TextEncoder("/no/such/folder")(["dog"])
    assert not hub.server.asked
