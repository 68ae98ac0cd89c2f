"""The scorers that run pycocoevalcap's jars. Each raises ScorerUnavailable if Java fails it."""

import json
import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

from groundtell.metrics.text.java import Java, ScorerUnavailable, jar_folder, one_line
from groundtell.metrics.text.paraphrases import write_needed_paraphrases
from groundtell.metrics.text.references import BLEU_NAMES, ReferenceSet, Scored, regroup
from groundtell.metrics.text.spice import cache_option, find_spice_models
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


@dataclass(frozen=True)
class JavaScorers:
    """Each takes one raw caption per image, in the references' order."""

    java: Java
    java_tokenizer: bool = False

    def tokens(
        self, references: ReferenceSet, captions: list[str]
    ) -> tuple[list[list[str]], list[str]]:
        if not self.java_tokenizer:
            return references.tokenized, tokenize_all(captions)
        groups = references.captions.values()
        lines = java_tokenize(list(chain.from_iterable(groups)), self.java)
        return regroup(lines, groups), java_tokenize(captions, self.java)

    def ngram_scores(self, references: ReferenceSet, captions: list[str]) -> Scored:
        """BLEU, ROUGE-L and CIDEr-D by pycocoevalcap's code, on Java's tokens."""
        from pycocoevalcap.bleu.bleu import Bleu
        from pycocoevalcap.cider.cider import Cider
        from pycocoevalcap.rouge.rouge import Rouge

        groups, lines = replace(self, java_tokenizer=True).tokens(references, captions)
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

    def meteor(self, references: ReferenceSet, captions: list[str]) -> Scored:
        jar = jar_folder("meteor") / "meteor-1.5.jar"
        self.java.executable()  # before the table is read in vain
        groups, lines = self.tokens(references, captions)
        images = [
            [text.replace("|||", "").replace("  ", " ") for text in (*group, line)]
            for group, line in zip(groups, lines, strict=True)
        ]
        # The work is too short for a large young heap or the optimising compiler to pay.
        program = ["-Xmx2G", "-Xmn64m", "-XX:TieredStopAtLevel=1", "-jar", str(jar)]
        with tempfile.TemporaryDirectory(prefix="groundtell-") as scratch:
            table = Path(scratch, "paraphrases.gz")
            write_needed_paraphrases(chain.from_iterable(images), table)
            program += ["-", "-", "-stdio", "-l", "en", "-norm", "-a", str(table)]
            with self.java.run(program, sum(map(len, images))) as session:
                statistics = [session.ask(" ||| ".join(["SCORE", *texts]))[0] for texts in images]
                answers = session.ask(" ||| ".join(["EVAL", *statistics]), len(lines) + 1)
                *each, total = map(float, answers)
        return Scored({"meteor": total}, {"meteor": each})

    def spice(
        self, references: ReferenceSet, captions: list[str], models: Path | None, download: bool
    ) -> Scored:
        """`models` is the folder of CoreNLP 3.6.0's jars, fetched into it if `download`."""
        if (version := self.java.major_version()) not in SPICE_JAVA_VERSIONS:
            raise ScorerUnavailable(
                f"it needs Java 8 to 14, not {version}. Install one with `conda create -p ~/java11 "
                "-c conda-forge openjdk=11`, and add scoring.java=~/java11/bin/java, with "
                "scoring.download=true for its models."
            )
        folder = jar_folder("spice")
        jars = [folder / "spice-1.0.jar", *sorted(folder.glob("lib/*.jar"))]
        jars += find_spice_models(models, download)
        groups, lines = self.tokens(references, captions)
        pairs = enumerate(zip(groups, lines, strict=True))
        items = [{"image_id": i, "test": line, "refs": group} for i, (group, line) in pairs]
        sentences = len(lines) + sum(map(len, groups))
        program = ["-Xmx8G", "-cp", os.pathsep.join(map(str, jars)), "edu.anu.spice.SpiceScorer"]
        with tempfile.TemporaryDirectory(prefix="groundtell-") as scratch:
            given, result = Path(scratch, "input.json"), Path(scratch, "output.json")
            given.write_text(json.dumps(items))
            with cache_option(Path(scratch, "parses")) as cache:
                program += [str(given), *cache, "-out", str(result), "-subset", "-silent"]
                with self.java.run(program, sentences) as session:
                    session.finish()
                    each = _spice_scores(result, len(items))
        return Scored({"spice": sum(each) / len(each)}, {"spice": each})


def _spice_scores(result: Path, images: int) -> list[float]:
    scores = {row["image_id"]: row["scores"]["All"]["f"] for row in json.loads(result.read_text())}
    if None in scores.values():
        raise ValueError
    return [float(scores[image]) for image in range(images)]
