"""The README.md of an exported model."""

from typing import Any

from groundtell import __version__
from groundtell.data.info import CorpusInfo
from groundtell.evaluation.about import weights_digest
from groundtell.evaluation.result import Result
from groundtell.networks.captioner import Captioner, full_name
from groundtell.provenance.record import Record
from groundtell.reports import grids
from groundtell.reports.remarks import remarks
from groundtell.reports.scores import summary_rows
from groundtell.reports.text_formats import markdown_text


def scores_belong(network: Captioner[Any], run: Result, is_best: bool = False) -> bool:
    """Whether the run's scores are of these very weights. Where it does not say which weights it
    scored, they were those of its best checkpoint."""
    if run.about and run.about.weights:
        return run.about.weights == weights_digest(network.state_dict())
    return is_best


def model_card(
    network: Captioner[Any], info: CorpusInfo, record: Record, run: Result, is_best: bool = False
) -> str:
    """The card as Markdown. `record` is the checkpoint's, and `run` is of its folder."""
    corpus = record.inputs.get("corpus", "not recorded")
    parameters = sum(parameter.numel() for parameter in network.parameters())
    extractor = " ".join(str(info.extractor.get(key, "")) for key in ("kind", "model", "backbone"))
    facts = {
        "Network": f"{full_name(type(network))}, {parameters:,} parameters",
        "Vocabulary": f"{len(info.words):,} words, {len(info.classes):,} groundable classes",
        "Features": f"{info.feature_size:,} wide, from {extractor.strip() or 'a file'}",
        "Corpus": f"{corpus} (synthetic)" if info.synthetic else corpus,
    }
    blocks = [
        f"# {markdown_text(type(network).__name__)}",
        f"A grounded image captioner, exported by groundtell {__version__}. It describes an image "
        "and points at the region behind each word.",
        "\n".join(f"- {name}: {markdown_text(text)}" for name, text in facts.items()),
        '```python\nimport groundtell\n\nmodel = groundtell.load("THIS_FOLDER")\n'
        'print(model.caption("photo.jpg"))\n```',
    ]
    if not info.extractor:
        blocks.append("To caption pictures, pass `extractor=` the one that made its features.")
    scores = run.scores if scores_belong(network, run, is_best) else {}
    header, *rows = summary_rows(scores, run.described)
    if rows:
        table = grids.markdown([[*header[:-1], "key"], *([*map(markdown_text, r)] for r in rows)])
        blocks += ["## Scores", "On its own corpus, times 100.", table]
    else:
        blocks.append("No scores were stored with these weights.")
    blocks += map(markdown_text, remarks(record, run.about if rows else None))
    return "\n\n".join(blocks) + "\n"
