"""What a run shows while it works, and keeps of that."""

import json
import re
import sys
from pathlib import Path
from statistics import fmean

import pytest

from groundtell.callbacks import progress
from groundtell.evaluation.result import Result
from tests.helpers import SABOTAGE
from tests.support import logged, on

SHOWN = ("trainer.enable_progress_bar=true", "out=run")
SAVED = Path("run/logs/console.txt")


def test_redirected_output_is_plain_lines_with_the_loss_scores_and_samples(cli, corpus):
    output = cli(*on(corpus), *SHOWN, "evaluate_on=[val]", "optim.lr=0.03", "data.batch_images=2")
    assert not re.search("[\r\x1b]", output)
    assert sorted(SAVED.read_text("utf-8").splitlines()[1:]) == sorted(output.splitlines())

    ((loss, cider),) = re.findall(r"^Epoch 1 of 1: loss ([\d.]+), val/cider ([\d.]+)", output, re.M)
    assert float(loss) == pytest.approx(fmean(logged("run", "train/loss")), abs=1e-3)
    assert float(cider) == pytest.approx(logged("run", "val/cider")[0], abs=0.051)

    scored = {s.image: s for s in Result.load(Path("run")).details("val").best_sentences}
    samples = re.findall(r"^  image (\S+): (.*)", output, re.M)
    assert len(samples) == 3
    for image, text in samples:
        assert re.sub(r" \[.*?\]", "", text) == scored[image].text
        boxes = [value for box in re.findall(r"\[.*?\]", text) for value in json.loads(box)]
        expected = [value for phrase in scored[image].phrases for value in phrase.box]
        assert boxes and boxes == pytest.approx(expected, abs=0.55)


def test_a_terminal_gets_a_bar_and_the_saved_text_has_every_attempt_without_it(
    cli, corpus, monkeypatch
):
    run = (*on(corpus), *SHOWN, "model=butd", "evaluate_on=[]", SABOTAGE)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("SABOTAGE", "NAN:5")
    cli.refuses(*run, "trainer.max_epochs=2")
    monkeypatch.delenv("SABOTAGE")
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_LINES", 0)
    assert re.search(r"\rEpoch 2 of 2: .*1/3.*loss \d", cli(*run, "trainer.max_epochs=2"))
    saved = SAVED.read_bytes().decode()
    assert not re.search("[\r\x1b]", saved)
    story = "Epoch 1 of 2: .*Error: The loss term.*Resuming.*Epoch 2 of 2, batch 1 of 3: loss"
    assert re.search(story, saved, re.S)
