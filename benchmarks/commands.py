"""The benchmarks. Each times whole commands, whose arguments must work in the baseline too."""

import json
import shutil
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks.explorer import time_clicks
from benchmarks.measuring import Bench, Figures

_ON_CPU = "trainer.accelerator=cpu", "scoring.spice=never"
_RANDOM = *_ON_CPU, "scoring.meteor=never", "data.resident=false", "data.workers=0"


def _path(given: object) -> str:
    return f"'{Path(str(given)).resolve()}'"  # quoted for Hydra


def _printed_figures(bench: Bench, *arguments: str) -> Figures:
    figures: Figures = json.loads(bench.python("ours", "-m", *arguments)[1].splitlines()[-1])
    return figures


def scoring(bench: Bench) -> Figures:
    """The caption scorers alone, beside pycocoevalcap's. It needs Java."""
    images = str(bench.settings.scored_images)
    return _printed_figures(bench, "benchmarks.scoring", images) if shutil.which("java") else {}


def score(bench: Bench) -> Figures:
    """task=score, and with Java also with METEOR."""
    bench.write_input("write_captions", bench.settings.scored_images)
    command = "task=score", "predictions=predictions.json", "references=references.json"
    variants = {"score": "never"} | ({"score_with_meteor": "final"} if shutil.which("java") else {})
    figures = Figures()
    for name, meteor in variants.items():
        own = *command, "scoring.spice=never", f"scoring.meteor={meteor}"
        figures |= bench.in_turns(name, _command(bench, *own))
        ours, theirs = (
            json.loads((bench.folder / f"{name}_{side}0" / "metrics.json").read_text())
            for side in ("ours", bench.oldest)
        )
        if bench.settings.baseline:
            figures[f"largest_difference/{name}"] = max(abs(ours[n] - theirs[n]) for n in theirs)
    return figures


def _command(bench: Bench, *arguments: str, suffix: str = "") -> Callable[[str, str], Figures]:
    return lambda side, out: bench.groundtell(side, *arguments, f"out={out}{suffix}")


def final(bench: Bench) -> Figures:
    """From a run's last checkpoint to its exit: both splits' scores, and the report."""
    corpus = bench.settings.corpus
    data = ["data=corpus", f"data.path={_path(corpus)}"] if corpus else []
    run = "model=gvd_cvae", "trainer.max_steps=30", "logger=csv", *_ON_CPU, *data

    def measure(side: str, out: str) -> Figures:
        bench.groundtell(side, *run, f"out={out}")
        saved = max(path.stat().st_mtime for path in (bench.folder / out).glob("*.ckpt"))
        return {"seconds": time.time() - saved}

    return bench.in_turns("final_scoring", measure)


def prepare(bench: Bench) -> Figures:
    """task=prepare on features of a paper's size, and where the cost per image is all there is."""
    sizes = {
        "prepare": (bench.settings.prepared_images, 36, 2048),
        "prepare_small": (bench.settings.small_images, 4, 8),
    }
    command = "task=prepare", "captions=captions.json", "features=features.h5", "min_count=1"
    figures = Figures()
    for name, size in sizes.items():
        bench.write_input("write_downloads", *size)
        figures |= bench.in_turns(name, _command(bench, *command, suffix=".h5"))
    return figures


def _train_briefly(bench: Bench, images: int, seed: int = 1) -> str:
    """A tiny GVD-CVAE, so that what is kept for each of the test `images` shows."""
    if not (bench.folder / (corpus := f"random{images}.h5")).exists():
        bench.write_input("write_corpus", corpus, images)
    run = "size=tiny", "data=corpus", f"data.path={corpus}", "trainer.max_steps=2", "evaluate_on=[]"
    out = f"run{images}_{seed}"
    bench.groundtell(bench.oldest, *run, *_RANDOM, "logger=csv", f"seed={seed}", f"out={out}")
    return out


def evaluation(bench: Bench) -> Figures:
    """task=evaluate on some images and on ten times as many, to show how its memory grows."""
    figures = Figures()
    for images in (bench.settings.evaluated_images, 10 * bench.settings.evaluated_images):
        command = "task=evaluate", f"checkpoint={_train_briefly(bench, images)}", *_RANDOM
        own = _command(bench, *command, "data.eval_batch_images=50")
        figures |= bench.in_turns(f"evaluation_{images}", own)
    return figures


def report(bench: Bench) -> Figures:
    """task=report on two rows that each side has evaluated, and how soon our page answers."""
    for seed in (1, 2):
        run = _train_briefly(bench, bench.settings.reported_images, seed)
        for side in bench.checkouts:
            bench.groundtell(
                side, "task=evaluate", f"checkpoint={run}", *_RANDOM, f"out={side}{seed}"
            )

    def measure(side: str, out: str) -> Figures:
        command = "task=report", f"runs=[{side}1,{side}2]", "logger=csv", f"out={out}"
        figures = bench.groundtell(side, *command)
        return figures | {"page_mb": (bench.folder / out / "report.html").stat().st_size / 1e6}

    return bench.in_turns("report", measure) | time_clicks(
        bench.folder / "report_ours0/report.html"
    )


def pictures(bench: Bench) -> Figures:
    """task=caption with its start-up. A first call fills the caches, and is not timed."""
    given = (
        f"checkpoint={_path(bench.settings.checkpoint)}",
        f"images={_path(bench.settings.images)}",
    )

    def measure(side: str, out: str) -> Figures:
        # In the current folder, as the checkpoint may name its extractor by a relative path.
        command = "task=caption", *given, f"out={_path(bench.folder / out)}"
        return bench.groundtell(side, *command, cwd=Path.cwd())

    for side in bench.checkouts:
        measure(side, f"first_{side}")
    return bench.in_turns("pictures", measure)


def pretrained(bench: Bench) -> Figures:
    """The pretrained system, beside its two models called plainly."""
    settings = bench.settings
    given = Path(str(settings.images)).resolve(), settings.captioned_images, settings.repeats
    return _printed_figures(bench, "benchmarks.pretrained", *map(str, given))


PARTS = {
    part.__name__: part
    for part in (scoring, score, final, prepare, evaluation, report, pictures, pretrained)
}
