"""Tiny files under the names that the docs' commands use, with tiny random pretrained models."""

import base64
import csv
import shutil
import string
from pathlib import Path

import h5py
import numpy as np
from PIL import Image

from tests.support import write

SPLITS = dict.fromkeys(range(101, 113), "train") | dict.fromkeys((113, 114, 115), "val")
SPLITS |= dict.fromkeys((42, 43, 116), "test")
HELD_OUT = [image for image, split in SPLITS.items() if split == "test"]
WIDTH, HEIGHT = 64, 48
CLASSES = ["man", "woman", "dog", "ball", "hat"]
VERBS = ("with", "sees")
BOXES = [[10, 5, 30, 40], [35, 20, 60, 45], [0, 0, 63, 47]]  # the first two are of the nouns
FEATURE_SIZE = 6


def nouns(image):
    return CLASSES[image % 2], CLASSES[2 + image % 3]


def captions(image):
    """Its nouns are the second and the fifth word of each."""
    first, second = nouns(image)
    return [f"a {first} {verb} a {second}" for verb in VERBS]


def features(image):
    return np.random.default_rng(image).random((len(BOXES), FEATURE_SIZE), np.float32)


def _text(name, lines):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text("".join(f"{line}\n" for line in lines))


def _table(name, header, rows):
    with open(name, "w", newline="") as file:
        csv.writer(file).writerows([header.split(), *rows])


def _pictures():
    Path("photos").mkdir()
    for image in SPLITS:
        patches = np.random.default_rng(image).integers(0, 255, (3, 4, 3), np.uint8)
        Image.fromarray(patches).resize((WIDTH, HEIGHT)).save(f"photos/{image}.jpg")
    for name in ("coco", "flickr30k-images"):
        shutil.copytree("photos", name)
    Path("new_photos").mkdir()
    for name in ("dog.jpg", "photo.jpg", "new_photos/new.jpg"):
        shutil.copy("photos/42.jpg", name)


def _tables():
    pairs = [(image, caption) for image in SPLITS for caption in captions(image)]
    _table("captions.csv", "image caption", [(f"{i}.jpg", caption) for i, caption in pairs])
    boxes = [
        (f"{image}.jpg", caption, f"a {noun}", *box)
        for image, caption in pairs
        for noun, box in zip(nouns(image), BOXES, strict=False)
    ]
    _table("boxes.csv", "image caption phrase x1 y1 x2 y2", boxes)
    _text("synonyms.txt", ["person, man, woman", "dog"])
    _text("lines.txt", ["a dog with a ball"])
    _text("classes.txt", CLASSES)
    np.save("object_names_1600-0-20.npy", ["background", *CLASSES])
    for split in ("train", "val", "test"):
        _text(f"splits/{split}.txt", [image for image in SPLITS if SPLITS[image] == split])


def _karpathy():
    images = [
        {"filename": f"{image}.jpg", "imgid": serial, "cocoid": image, "split": split}
        | {"sentences": [{"raw": text, "tokens": text.split()} for text in captions(image)]}
        for serial, (image, split) in enumerate(SPLITS.items())
    ]
    for name in ("dataset.json", "dataset_coco.json", "dataset_flickr30k.json"):
        write(name, {"images": images})


def _features():
    def encoded(array):
        return base64.b64encode(np.float32(array).tobytes()).decode()

    rows = [
        f"{i}\t{WIDTH}\t{HEIGHT}\t{len(BOXES)}\t{encoded(BOXES)}\t{encoded(features(i))}"
        for i in SPLITS
    ]
    for name in ("features.tsv", "trainval_36/trainval.tsv"):
        _text(name, rows)
    for name, ids in (("features.h5", range(len(SPLITS))), ("regions.h5", SPLITS)):
        with h5py.File(name, "w") as file:
            file["image_ids"], file["image_sizes"] = [*ids], [(WIDTH, HEIGHT)] * len(ids)
            file["features"], file["boxes"] = [*map(features, SPLITS)], [BOXES] * len(ids)
            file["mean"], file["matrix"] = np.zeros(8, "f4"), np.eye(8, FEATURE_SIZE, dtype="f4")
    np.savez("word_vectors.npz", words=CLASSES, vectors=np.eye(len(CLASSES), FEATURE_SIZE))


def _coco():
    def listed(ids):
        return [{"id": i, "file_name": f"{i}.jpg", "width": WIDTH, "height": HEIGHT} for i in ids]

    def boxes(ids):
        return [
            {"image_id": i, "category_id": category, "bbox": [x1, y1, x2 - x1, y2 - y1]}
            for i in ids
            for category, (x1, y1, x2, y2) in zip((1, 18), BOXES, strict=False)
        ]

    def instances(ids):
        categories = [{"id": 1, "name": "person"}, {"id": 18, "name": "dog"}]
        return {"images": listed(ids), "annotations": boxes(ids), "categories": categories}

    Path("annotations").mkdir()
    write("annotations/instances_train2014.json", instances(sorted(SPLITS.keys() - HELD_OUT)))
    for name in ("annotations/instances_val2014.json", "instances_val2014.json"):
        write(name, instances(HELD_OUT))
    write("detections.json", [box | {"score": 0.9} for box in boxes(SPLITS)])
    references = [{"image_id": i, "caption": text} for i in HELD_OUT for text in captions(i)]
    write("captions_val2014.json", {"images": listed(HELD_OUT), "annotations": references})
    write("captions.json", [{"image_id": i, "caption": f"a {nouns(i)[0]}"} for i in HELD_OUT])


def _entities():
    objects = "".join(
        f"<object><name>{chain}</name><bndbox><xmin>{x1 + 1}</xmin><ymin>{y1 + 1}</ymin>"
        f"<xmax>{x2 + 1}</xmax><ymax>{y2 + 1}</ymax></bndbox></object>"
        for chain, (x1, y1, x2, y2) in enumerate(BOXES[:2], 1)
    )
    size = f"<size><width>{WIDTH}</width><height>{HEIGHT}</height></size>"
    root = shutil.copytree("splits", "flickr30k_entities")
    for image in SPLITS:
        first, second = nouns(image)
        marked = [f"[/EN#1/people a {first}] {verb} [/EN#2/other a {second}]" for verb in VERBS]
        _text(f"{root}/Sentences/{image}.txt", marked)
        _text(f"{root}/Annotations/{image}.xml", [f"<annotation>{size}{objects}</annotation>"])
    shutil.make_archive("entities", "xztar", ".", root)
    ranked = [
        {"image_id": image, "sentence_id": sentence, "boxes": [BOXES, BOXES]}
        for image in HELD_OUT
        for sentence in range(len(VERBS))
    ]
    write("mdetr.json", ranked)


def _gvd():
    def boxed(image, keys):
        values = [*nouns(image)], [1, 4], BOXES[:2]
        return dict(zip(keys.split(), values, strict=True))

    root, words = Path("flickr30k"), ["a", *VERBS, *CLASSES, "UNK"]
    _text(root / "vg_object_vocab.txt", CLASSES)
    dictionary = {
        "ix_to_word": dict(enumerate(words, 1)),
        "wtod": {name: number for number, name in enumerate(CLASSES)},
        "wtol": {word: word for word in words},
        "images": [{"id": i, "file_path": f"{i}.jpg", "split": s} for i, s in SPLITS.items()],
    }
    write(root / "dic_flickr30k.json", dictionary)
    cut = [
        [{"caption": text.split()} | boxed(i, "clss idx bbox") for text in captions(i)]
        for i in SPLITS
    ]
    write(root / "cap_flickr30k.json", cut)
    keys = "process_clss process_idx process_bnd_box"
    annotations = [
        {"image_id": i, "image_size": [WIDTH, HEIGHT]}
        | {"captions": [{"tokens": text.split()} | boxed(i, keys) for text in captions(i)]}
        for i in SPLITS
    ]
    for folder in (root, Path()):
        write(folder / "flickr30k_cleaned_class.json", {"annotations": annotations})
    (root / "x_feature").mkdir()
    for image in SPLITS:
        np.save(root / f"x_feature/{image}.npy", features(image))
    with h5py.File(root / "x_100prop_box_only.h5", "w") as file:
        file["dets_labels"] = np.float32([np.c_[BOXES, [1, 3, 4], [0.9] * 3]] * len(SPLITS))
        file["nms_num"] = [len(BOXES)] * len(SPLITS)

    ids = {split: [str(i) for i in SPLITS if SPLITS[i] == split] for split in ("val", "test")}
    write("split_ids_flickr30k_entities.json", ids)
    results = {i: [boxed(i, "clss idx_in_sent bbox")] * len(VERBS) for i in HELD_OUT}
    write("submission.json", {"results": results, "eval_mode": "GT"})


def _scene_graphs():
    graphs, masks = Path("flickr30k_sg_output_64"), Path("flickr30k_graph_mask_1000_rm_duplicate")
    graphs.mkdir()
    masks.mkdir()
    for image in SPLITS:
        graph = {"object_fmap": features(image), "boxes": np.float32(BOXES) * 592 / WIDTH}
        graph |= {"object_dist": np.eye(6)[[1, 3, 4]], "rel_ind": np.array([[0, 1], [1, 2]])}
        np.savez(graphs / f"{image}.npz", feat=graph)
        nodes = [[0, np.arange(3) <= n % 3] for n in range(7)]
        np.savez(masks / f"{image}.npz", feat={"subgraph_mask_list": nodes})


def write_data():
    """Into the current folder."""
    for part in (_pictures, _tables, _karpathy, _features, _coco, _entities, _gvd, _scene_graphs):
        part()
    _text(
        "conf/model/mine.yaml",
        [
            "# @package _global_",
            "defaults: [parts/optimisation@_global_, _self_]",
            "model: {_target_: groundtell.networks.updown.UpDown, hidden_size: 8, object_size: 8}",
        ],
    )


def word_tokenizer(transformers, *special, **named):
    """Its words are those of the captions, so that a random model writes nouns."""
    from tokenizers import Tokenizer, models, pre_tokenizers

    tokens = ["<pad>", "<end>", "<unk>", *special, "A", "a", *CLASSES, *VERBS]
    words = Tokenizer(models.WordLevel({token: n for n, token in enumerate(tokens)}, "<unk>"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    named |= {"pad_token": "<pad>", "eos_token": "<end>", "unk_token": "<unk>"}
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=words, extra_special_tokens=[*special], **named
    )


def chat_captioner(transformers):
    """SmolVLM's architecture, and its processor."""
    special = "<image>", "<fake_token_around_image>", "<global-img>", "<end_of_utterance>"
    tokenizer = word_tokenizer(transformers, *special)
    template = (
        "{% for message in messages %}{{ message.role }}: {% for part in message.content %}"
        "{{ part.text if part.type == 'text' else '<image>' }}{% endfor %}<end_of_utterance>"
        "{% endfor %}{{ 'assistant:' if add_generation_prompt }}"
    )
    sizes = {"size": {"longest_edge": 64}, "max_image_size": {"longest_edge": 32}}
    resizer = transformers.Idefics3ImageProcessorPil(**sizes)
    layers = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    layers |= {"num_hidden_layers": 1, "initializer_range": 1.0}
    ends = {"pad_token_id": 0, "bos_token_id": None, "eos_token_id": 1}
    config = transformers.Idefics3Config(
        vision_config=layers | {"image_size": 32, "patch_size": 8},
        text_config=layers | ends | {"model_type": "llama", "vocab_size": len(tokenizer)},
        image_token_id=tokenizer.convert_tokens_to_ids("<image>"),
        pad_token_id=0,
    )
    network = transformers.Idefics3ForConditionalGeneration(config)
    network.generation_config.update(**ends, suppress_tokens=[0, *range(2, 3 + len(special))])
    processor = transformers.Idefics3Processor(resizer, tokenizer, 4, chat_template=template)
    return [network, processor]


def write_pretrained(transformers):
    """Into folders with the hub's names, which transformers takes before it asks the hub."""
    letters = [*string.ascii_lowercase, "<", ">"]
    tokens = [*letters, *(f"{letter}</w>" for letter in letters), "Ġ"]
    tokens += ["<|startoftext|>", "<|endoftext|>"]
    vocabulary = {"vocab": {token: n for n, token in enumerate(tokens)}, "merges": []}
    words = {"vocab_size": len(tokens), "bos_token_id": len(tokens) - 2}
    words["eos_token_id"] = len(tokens) - 1

    layers = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    layers["num_hidden_layers"] = 1
    owlvit = transformers.OwlViTConfig(
        text_config=layers | words | {"max_position_embeddings": 32},
        vision_config=layers | {"image_size": 128},
        projection_dim=8,
        initializer_factor=0.1,
    )
    siglip = transformers.SiglipConfig(
        text_config=layers | words | {"max_position_embeddings": 32, "pad_token_id": 0},
        vision_config=layers | {"image_size": 32, "patch_size": 8},
    )
    cnn = {"embedding_size": 4, "hidden_sizes": [4] * 4, "depths": [1] * 4, "layer_type": "basic"}
    detr = transformers.DetrConfig(
        backbone_config=transformers.ResNetConfig(**cnn, out_features=["stage4"]),
        id2label=dict(enumerate(CLASSES)),
        num_queries=4,
        d_model=8,
        **{
            f"{half}_{size}": value
            for half in ("encoder", "decoder")
            for size, value in {"layers": 1, "attention_heads": 2, "ffn_dim": 8}.items()
        },
    )
    gpt2 = transformers.GPT2Config(n_embd=8, n_head=2, n_layer=1, **words)
    models = {
        "HuggingFaceTB/SmolVLM-256M-Instruct": chat_captioner(transformers),
        "google/owlvit-base-patch32": [
            transformers.OwlViTForObjectDetection(owlvit),
            transformers.OwlViTProcessor(
                transformers.OwlViTImageProcessorPil(size={"height": 128, "width": 128}),
                transformers.CLIPTokenizer(**vocabulary, model_max_length=32),
            ),
        ],
        "google/siglip2-base-patch16-224": [
            transformers.SiglipModel(siglip),
            transformers.SiglipImageProcessorPil(size={"height": 32, "width": 32}),
            transformers.CLIPTokenizer(**vocabulary),
        ],
        "microsoft/resnet-50": [transformers.ResNetModel(transformers.ResNetConfig(**cnn))],
        "facebook/detr-resnet-50": [transformers.DetrForObjectDetection(detr)],
        "distilbert/distilgpt2": [
            transformers.GPT2Model(gpt2),
            transformers.GPT2Tokenizer(**vocabulary),
        ],
    }
    for name, parts in models.items():
        for part in parts:
            part.save_pretrained(name)
