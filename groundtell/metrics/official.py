"""Caption metrics by pycocoevalcap's own code and jars: METEOR, SPICE, and the rest on request."""

import json
import os
import tempfile
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from groundtell.metrics.captions import BLEU_NAMES, CaptionScores, ReferenceSet, Scored, regroup
from groundtell.metrics.text.java import Java, ScorerUnavailable, jar_folder, one_line
from groundtell.metrics.text.spice_models import find_spice_models
from groundtell.text.ptb import officially_broken, tokenize_all

SPICE_JAVA_VERSIONS = range(8, 15)  # it needs the JavaScript engine that Java 15 dropped


def java_tokenize(captions: Sequence[str], java: Java) -> list[str]:
    from pycocoevalcap.tokenizer.ptbtokenizer import PUNCTUATIONS, STANFORD_CORENLP_3_4_1_JAR

    broken = [word for caption in captions if (word := officially_broken([caption]))]
    if len(broken) > len(captions) / 100:  # more than the words on a stray sign
        raise ScorerUnavailable(
            f"Java's tokeniser would cut {broken[0]} into fragments. Use scorer=groundtell."
        )
    jar = jar_folder("tokenizer") / STANFORD_CORENLP_3_4_1_JAR
    with tempfile.TemporaryDirectory(prefix="groundtell-") as scratch:
        path = Path(scratch, "captions.txt")
        path.write_bytes("\n".join(map(one_line, captions)).encode(errors="replace") + b"\n")
        program = ["-cp", str(jar), "edu.stanford.nlp.process.PTBTokenizer"]
        with java.run([*program, "-preserveLines", "-lowerCase", str(path)]) as session:
            lines = session.finish().removesuffix("\n").split("\n")
    if len(lines) != len(captions):
        raise ScorerUnavailable(
            f"Java's tokeniser gave {len(lines)} lines for {len(captions)} captions. "
            "Use scorer=groundtell."
        )
    return [
        " ".join(w for w in line.rstrip().split(" ") if w not in PUNCTUATIONS) for line in lines
    ]


class _JavaMetric(CaptionScores):
    """`compute` raises ScorerUnavailable if Java cannot give the score."""

    def __init__(
        self,
        references: ReferenceSet | Mapping[Any, Sequence[str]],
        java: Java | None = None,
        java_tokenizer: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(references, **options)
        self.java, self.java_tokenizer = java or Java(), java_tokenizer

    def tokens(
        self, references: ReferenceSet, captions: list[str]
    ) -> tuple[list[list[str]], list[str]]:
        if not self.java_tokenizer:
            return references.tokenized, tokenize_all(captions)
        groups = references.captions.values()
        lines = java_tokenize(list(chain.from_iterable(groups)), self.java)
        return regroup(lines, groups), java_tokenize(captions, self.java)


class OfficialScores(_JavaMetric):
    """BLEU, ROUGE-L and CIDEr-D exactly as pycocoevalcap computes them, and as slowly."""

    def score(self, references: ReferenceSet, captions: list[str]) -> Scored:
        from pycocoevalcap.bleu.bleu import Bleu
        from pycocoevalcap.cider.cider import Cider
        from pycocoevalcap.rouge.rouge import Rouge

        self.java_tokenizer = True
        groups, lines = self.tokens(references, captions)
        truth, results = dict(enumerate(groups)), {i: [line] for i, line in enumerate(lines)}
        bleu, image_bleu = Bleu(4).compute_score(truth, results, verbose=0)
        overall = dict(zip(BLEU_NAMES, bleu, strict=True))
        per_image = dict(zip(BLEU_NAMES, image_bleu, strict=True))
        for name, scorer in (("rouge_l", Rouge()), ("cider", Cider())):
            if name == "cider" and not any(chain.from_iterable(groups)):  # it would crash
                overall[name], per_image[name] = 0.0, [0.0] * len(lines)
                continue
            total, each = scorer.compute_score(truth, results)
            overall[name], per_image[name] = float(total), each.tolist()
        return Scored(overall, per_image)


class Meteor(_JavaMetric):
    names = ("meteor",)

    def score(self, references: ReferenceSet, captions: list[str]) -> Scored:
        folder = jar_folder("meteor")
        if not (folder / "data" / "paraphrase-en.gz").is_file():
            raise ScorerUnavailable("its paraphrase table is missing. Reinstall pycocoevalcap.")
        program = ["-Xmx2G", "-jar", str(folder / "meteor-1.5.jar")]
        groups, lines = self.tokens(references, captions)
        with self.java.run([*program, "-", "-", "-stdio", "-l", "en", "-norm"]) as session:
            statistics = []
            for group, line in zip(groups, lines, strict=True):
                fields = [text.replace("|||", "").replace("  ", " ") for text in (*group, line)]
                statistics += session.ask(" ||| ".join(["SCORE", *fields]))
            answers = session.ask(" ||| ".join(["EVAL", *statistics]), len(lines) + 1)
            *each, total = map(float, answers)
        return Scored({"meteor": total}, {"meteor": each})


class Spice(_JavaMetric):
    names = ("spice",)

    def __init__(
        self, *args: Any, models: Path | None = None, download: bool = False, **options: Any
    ) -> None:
        """`models` is the folder of CoreNLP 3.6.0's jars, fetched into it if `download`."""
        super().__init__(*args, **options)
        self.models, self.download = models, download

    def score(self, references: ReferenceSet, captions: list[str]) -> Scored:
        if (version := self.java.major_version()) not in SPICE_JAVA_VERSIONS:
            raise ScorerUnavailable(
                f"it needs Java 8 to 14, not {version}. Set scoring.java=PATH to one, such as "
                "Java 11, and scoring.download=true for its models."
            )
        folder = jar_folder("spice")
        jars = [folder / "spice-1.0.jar", *sorted(folder.glob("lib/*.jar"))]
        jars += find_spice_models(self.models, self.download)
        pairs = enumerate(zip(*self.tokens(references, captions), strict=True))
        items = [{"image_id": i, "test": line, "refs": group} for i, (group, line) in pairs]
        with tempfile.TemporaryDirectory(prefix="groundtell-") as scratch:
            given, result = Path(scratch, "input.json"), Path(scratch, "output.json")
            given.write_text(json.dumps(items))
            program = [
                "-Xmx8G",
                "-cp",
                os.pathsep.join(map(str, jars)),
                "edu.anu.spice.SpiceScorer",
            ]
            with self.java.run(
                [*program, str(given), "-out", str(result), "-subset", "-silent"]
            ) as session:
                session.finish()
                found = {
                    r["image_id"]: r["scores"]["All"]["f"] for r in json.loads(result.read_text())
                }
                if None in found.values():
                    raise ValueError
                each = [float(found[i]) for i in range(len(items))]
        return Scored({"spice": sum(each) / len(each)}, {"spice": each})
