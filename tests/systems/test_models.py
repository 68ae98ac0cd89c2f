"""Captioners and detectors of several architectures, against transformers called plainly."""

import pytest
import torch
import transformers
from PIL import Image

import groundtell
from benchmarks.pretrained import Plain
from groundtell.errors import InputError
from groundtell.systems import Pretrained
from groundtell.systems.boxes import Candidates, choose_boxes
from groundtell.systems.grounders import grounder_for
from groundtell.systems.pretrained import GROUNDER
from groundtell.text import split_words
from groundtell.text.things import things_among
from tests.stand_ins import CLASSES, word_tokenizer

pytestmark = pytest.mark.usefixtures("stand_in_files")
LAYERS = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
LAYERS |= {"num_hidden_layers": 1}
EYES = LAYERS | {"image_size": 32, "patch_size": 8, "initializer_range": 1.0}
SQUARE = {"size": {"height": 32, "width": 32}}


def photos():
    return [Image.open(f"photos/{image}.jpg") for image in (42, 43, 101)]


def saved(*parts):
    for part in parts:
        part.save_pretrained("model")
    return "model"


def bert_tokenizer():
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", ".", "a", "red", *CLASSES]
    return transformers.BertTokenizer(vocab={token: n for n, token in enumerate(tokens)})


def test_the_default_system_answers_as_transformers_does_plainly():
    ours, plain = Pretrained(precision="float32", max_tokens=8), Plain(max_tokens=8)
    captions = ours.write(photos())
    assert captions == plain.write(photos())
    assert len(set(captions)) > 1 and all(caption.startswith("A") for caption in captions)

    ours.grounder._extractor.precision = "float32"
    phrases = [["a dog", "two men"], ["hat"], ["the ball"]]
    for found in zip(*(own.grounder(photos(), phrases) for own in (ours, plain)), strict=True):
        torch.testing.assert_close(*found, atol=1e-3, rtol=1e-3)


def test_a_prompt_and_a_start_reach_a_model_and_only_the_start_its_caption():
    def written(**settings):
        return Pretrained(precision="float32", max_tokens=5, **settings).write(photos())

    assert written(prompt="a dog, a hat") != written(prompt="a ball, a man")
    assert all(len(text.split()) <= 5 for text in written(prompt="a dog, a hat"))
    assert all(text.startswith("a woman") for text in written(start="a woman"))


def test_a_captioner_without_a_chat_template():
    ends = {"bos_token_id": 2, "sep_token_id": 3, "eos_token_id": 3, "pad_token_id": 0}
    words = LAYERS | ends | {"vocab_size": 13, "encoder_hidden_size": 16}
    config = transformers.BlipConfig(text_config=words, vision_config=EYES)
    network = transformers.BlipForConditionalGeneration(config).eval()
    network.text_decoder.cls.predictions.bias.data[:5] = -9  # so that it writes words
    resizer = transformers.BlipImageProcessorPil(**SQUARE)
    processor = transformers.BlipProcessor(resizer, bert_tokenizer())
    for start in (None, "a red"):
        system = Pretrained(
            saved(network, processor), start=start, precision="float32", max_tokens=4
        )
        inputs = processor(images=photos()[0], text=start, return_tensors="pt")
        tokens = network.generate(**inputs, max_new_tokens=4, num_beams=3)[0]
        assert system.write(photos())[0] == processor.decode(tokens, skip_special_tokens=True) != ""


def spied(system):
    """Its captions of the photographs, and what `generate` was given and wrote."""
    network, calls = system.captioner._network, []
    generate = network.generate
    network.generate = lambda **given: calls.append((given, generate(**given))) or calls[0][1]
    return system.write(photos()), *calls[0]


@pytest.mark.parametrize("key", ["start", "prompt"])
def test_git_continues_its_text_as_its_model_card_does(key):
    ends = {"bos_token_id": 2, "eos_token_id": 3, "pad_token_id": 0}
    config = transformers.GitConfig(vision_config=EYES, vocab_size=13, **LAYERS, **ends)
    network, tokenizer = transformers.GitForCausalLM(config).eval(), bert_tokenizer()
    network.output.bias.data[:6] = -9
    resizer = transformers.CLIPImageProcessorPil(size=32, crop_size=32)
    model = saved(network, transformers.GitProcessor(resizer, tokenizer))
    captions, given, _ = spied(
        Pretrained(model, precision="float32", max_tokens=3, **{key: "a red"})
    )
    ids = torch.tensor([[2, *tokenizer("a red", add_special_tokens=False).input_ids]] * 3)
    assert given["input_ids"].equal(ids)
    pixels = resizer(photos(), return_tensors="pt")
    tokens = network.generate(**pixels, input_ids=ids, max_new_tokens=3, num_beams=3)
    expected = tokens if key == "start" else tokens[:, 3:]
    assert captions == tokenizer.batch_decode(expected, skip_special_tokens=True)


@pytest.mark.parametrize("start", [None, "a dog"])
def test_paligemma_is_asked_for_a_caption_and_begins_its_answer_with_the_start(start):
    tokenizer = word_tokenizer(transformers, "<image>", bos_token="<bos>")
    tokenizer.add_tokens(["caption", "en", "\n"])
    words = len(tokenizer)
    resizer = transformers.SiglipImageProcessorPil(**SQUARE, image_seq_length=16)
    processor = transformers.PaliGemmaProcessor(resizer, tokenizer)
    text = LAYERS | {"vocab_size": len(tokenizer), "num_key_value_heads": 1, "head_dim": 8}
    config = transformers.PaliGemmaConfig(
        vision_config=EYES | {"vision_use_head": False},
        text_config=text,
        image_token_index=processor.image_token_id,
        projection_dim=16,
        hidden_size=16,
    )
    network = transformers.PaliGemmaForConditionalGeneration(config)
    network.generation_config.suppress_tokens = [*range(4), *range(words - 4, len(tokenizer))]
    system = Pretrained(saved(network, processor), start=start, precision="float32", max_tokens=2)
    captions, given, tokens = spied(system)
    begun = start.split() if start else []
    read = tokenizer.convert_ids_to_tokens(given["input_ids"][0].tolist())
    assert read == [*["<image>"] * 16, "<bos>", "caption", "en", "\n", *begun]
    assert given["token_type_ids"][0].tolist() == [0] * 20 + [1] * len(begun)
    assert captions == tokenizer.batch_decode(tokens[:, 20:])


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, "a dog"),
        ({"prompt": "<grounding> A hat"}, "a dog"),
        ({"start": "A man with"}, "A man with a dog"),
    ],
)
def test_kosmos_needs_no_prompt_and_its_boxes_leave_the_caption(settings, expected):
    tokenizer = word_tokenizer(transformers, bos_token="<s>")
    resizer = transformers.CLIPImageProcessorPil(size=32, crop_size=32)
    processor = transformers.Kosmos2Processor(resizer, tokenizer)
    text = {"embed_dim": 16, "layers": 1, "ffn_dim": 16, "attention_heads": 2}
    config = transformers.Kosmos2Config(
        text_config=text | {"vocab_size": len(tokenizer)}, vision_config=EYES
    )
    model = saved(transformers.Kosmos2ForConditionalGeneration(config), processor)
    system = Pretrained(model, precision="float32", max_tokens=2, **settings)
    _, _, tokens = spied(system)
    answer = "<phrase> a dog</phrase><object><patch_index_0044><patch_index_0863></object>"
    written = torch.cat([tokens[:, :-2], torch.tensor([tokenizer(answer).input_ids] * 3)], 1)
    system.captioner._network.generate = lambda **_: written
    assert system.write(photos()) == [expected] * 3


def test_a_joined_encoder_and_decoder():
    tokenizer = word_tokenizer(transformers)
    decoder = transformers.GPT2Config(n_embd=16, n_head=2, n_layer=1, vocab_size=len(tokenizer))
    config = transformers.VisionEncoderDecoderConfig.from_encoder_decoder_configs(
        transformers.ViTConfig(**EYES), decoder
    )
    network = transformers.VisionEncoderDecoderModel(config).eval()
    network.generation_config.update(decoder_start_token_id=4, pad_token_id=0, eos_token_id=1)
    resizer = transformers.ViTImageProcessorPil(**SQUARE)
    tokens = network.generate(
        **resizer(photos(), return_tensors="pt"), max_new_tokens=3, num_beams=3
    )
    system = Pretrained(saved(network, resizer, tokenizer), precision="float32", max_tokens=3)
    assert system.write(photos()) == tokenizer.batch_decode(tokens, skip_special_tokens=True)
    with pytest.raises(InputError, match="reads no text"):
        Pretrained("model", prompt="Describe it").write(photos())


def test_owlv2s_boxes_are_of_the_picture_and_not_of_its_padded_square():
    stored = transformers.AutoConfig.from_pretrained(GROUNDER).to_dict()
    config = transformers.Owlv2Config(
        **{key: stored[key] for key in ("projection_dim", "initializer_factor")},
        **{
            key: stored[key] | {"model_type": f"owlv2_{key[:-7]}_model"}
            for key in ("text_config", "vision_config")
        },
    )
    network = transformers.Owlv2ForObjectDetection(config).eval()
    resizer = transformers.Owlv2ImageProcessorPil(size={"height": 128, "width": 128})
    tokenizer = transformers.AutoTokenizer.from_pretrained(GROUNDER, model_max_length=32)
    processor, picture = transformers.Owlv2Processor(resizer, tokenizer), photos()[0]
    (found,) = grounder_for(saved(network, processor))([picture], [["a dog", "A hat"]])

    outputs = network(**processor(images=picture, text=[["a hat"]], return_tensors="pt"))
    centres, sides = (64 * outputs.pred_boxes[0].detach()).split(2, 1)
    boxes = torch.cat([centres - sides / 2, centres + sides / 2], 1).clamp_min(0)
    torch.testing.assert_close(found[1].boxes, boxes.minimum(torch.tensor([63, 47] * 2)))
    torch.testing.assert_close(found[1].logits, outputs.logits[0, :, 0], atol=1e-4, rtol=1e-4)


def test_grounding_dino_gives_a_phrase_the_best_score_of_its_tokens():
    swin = {"embed_dim": 8, "depths": [1] * 3, "num_heads": [1] * 3, "window_size": 2}
    config = transformers.GroundingDinoConfig(
        backbone_config=transformers.SwinConfig(**swin, out_indices=[2, 3]),
        text_config=LAYERS | {"model_type": "bert", "vocab_size": 13},
        **{"d_model": 32, "num_queries": 6, "num_feature_levels": 2},
        **{"encoder_layers": 1, "encoder_ffn_dim": 32, "encoder_attention_heads": 2},
        **{"decoder_layers": 2, "decoder_ffn_dim": 32, "decoder_attention_heads": 2},
    )
    network = transformers.GroundingDinoForObjectDetection(config).eval()
    resizer = transformers.GroundingDinoImageProcessorPil(size={"height": 64, "width": 64})
    processor = transformers.GroundingDinoProcessor(resizer, bert_tokenizer())
    grounder, picture = grounder_for(saved(network, processor)), photos()[0]
    ((dog, hat),) = grounder([picture], [["a red dog.", "Hat"]])

    inputs = processor(images=picture, text="a red dog. hat.", return_tensors="pt")
    logits = network(**inputs).logits[0]
    torch.testing.assert_close((dog.logits, hat.logits), (logits[:, 1:4].amax(1), logits[:, 5]))
    assert grounder.min_score == 0.25 and len(dog.boxes) == 6


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"captioner": GROUNDER}, "is no image-to-text model"),
        ({"grounder": "facebook/detr-resnet-50"}, "is no zero-shot detector"),
        ({"max_tokens": 10**9}, "max_tokens=1000000000 is out of range"),
        ({"min_score": 2}, "min_score=2 is out of range"),
        ({"captioner": None}, "writes no captions"),
    ],
)
def test_what_cannot_work_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        system = groundtell.load(**settings)
        system.ground("dog.jpg", "a dog"), system.caption("dog.jpg")


def test_a_plural_has_a_box_for_each_thing_and_one_around_them():
    left, again, right, far = [0, 0, 9, 19], [1, 0, 9, 19], [20, 0, 29, 19], [50, 30, 60, 40]
    logits = torch.tensor([0.0, -0.1, -0.2, -8.0])
    candidates = Candidates(torch.tensor([left, again, right, far]), logits)
    several, one = (choose_boxes(phrase, candidates, 0.4) for phrase in ("two dogs", "a dog"))
    assert several.boxes[0] == [0, 0, 29, 19] and several.instances == [left, right]
    assert one.boxes == [left, right, far] and one.instances == [left] and one.found
    assert not choose_boxes("a dog", candidates, 0.6).found


def test_the_phrases_that_get_boxes():
    text = "A group of people, dogs and a man's red hat. Trees stand in the background."
    words = split_words(text)
    found = [" ".join(words[start:stop]) for start, stop in things_among(words, text)]
    assert found == ["a group of people", "dogs", "a man", "'s red hat", "trees"]
