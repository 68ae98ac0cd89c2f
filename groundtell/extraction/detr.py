"""Loads a DETR detector without timm, which would bring in torchvision."""

import re
from typing import Any

from groundtell.extraction.extractor import PURPOSE
from groundtell.storage.pretrained import load_network, loading, model_folder, weights_folder

_KIND = "AutoModelForObjectDetection"
_STAGE_DEPTHS = {"resnet50": [3, 4, 6, 3], "resnet101": [3, 4, 23, 3]}
_PARTS = {"conv": "convolution", "bn": "normalization", "0": "convolution", "1": "normalization"}


def _renamed(key: str) -> str:
    """A timm ResNet weight's name in transformers' own ResNet."""
    if stem := re.fullmatch(r"(conv|bn)1\.(\w+)", key):
        return f"embedder.embedder.{_PARTS[stem[1]]}.{stem[2]}"
    stage, block, part, *rest = key.removeprefix("layer").split(".")
    place = f"encoder.stages.{int(stage) - 1}.layers.{block}"
    if part == "downsample":
        return f"{place}.shortcut.{_PARTS[rest[0]]}.{rest[1]}"
    return f"{place}.layer.{int(part[-1]) - 1}.{_PARTS[part[:-1]]}.{rest[0]}"


def load_detector(name: str) -> Any:
    folder = model_folder(name, PURPOSE)
    with loading(name, PURPOSE) as transformers:
        stored, _ = transformers.PreTrainedConfig.get_config_dict(folder)
        if stored.get("model_type") != "detr":
            raise ValueError("it is no DETR; give another detector's results as boxes=")
        if (
            stored.get("backbone_config")
            or stored.get("dilation")
            or stored.get("backbone") not in _STAGE_DEPTHS
        ):
            return load_network(name, _KIND, PURPOSE)

        from safetensors.torch import load_file

        depths = _STAGE_DEPTHS[stored.pop("backbone")]
        backbone = transformers.ResNetConfig(depths=depths, out_features=["stage4"])
        config = transformers.DetrConfig.from_dict({**stored, "backbone_config": backbone})
        detector = load_network(name, _KIND, PURPOSE, config, filled_later="backbone.")
        weights = load_file(weights_folder(folder) / "model.safetensors")
        renamed = {
            _renamed(key.partition("conv_encoder.model.")[2]): value
            for key, value in weights.items()
            if "conv_encoder.model." in key and not key.endswith("num_batches_tracked")
        }
        resnets = (m for m in detector.modules() if isinstance(m, transformers.ResNetBackbone))
        next(resnets).load_state_dict(renamed)
        return detector
