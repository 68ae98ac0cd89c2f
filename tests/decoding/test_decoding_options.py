"""The options of the search, and ensembles, through the commands and the Python API."""

import pytest

import groundtell
from groundtell.datamodules.corpus import Corpus
from groundtell.errors import InputError
from tests.support import QUICK, SCORED, read


def captions(path):
    return [entry["caption"] for entry in read(path)]


def test_the_n_best_come_in_order_and_each_has_its_boxes(cli, quick_run):
    command = ("task=caption", f"checkpoint={quick_run}", "beam_size=4", "search.length_penalty=1")
    cli(*command, "n_best=3", "out=three")
    cli(*command, "draw=false", "out=one")
    found = read("three/captions.json")
    assert [entry["caption"] for entry in found[::3]] == captions("one/captions.json")
    assert found[0]["score"] > found[1]["score"] > found[2]["score"] > found[2]["log_probability"]
    assert all(len(word["box"]) == 4 for entry in found for word in entry["words"])
    assert "beam_size of at least 5" in cli.refuses(*command, "n_best=5")


def test_evaluation_and_captioning_draw_the_same_samples(cli, quick_run):
    sampling = (f"checkpoint={quick_run}", "search.sample=true", "search.top_p=0.9")
    cli("task=evaluate", *sampling, *SCORED, "out=scored")
    cli("task=caption", *sampling, "draw=false", "out=written")
    drawn = captions("written/captions.json")
    assert drawn == captions("scored/captions_test.json")
    assert drawn != captions(quick_run / "captions_test.json")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("search.top_k=3", "search.sample is false"),
        ("search.sample=true beam_size=2", "Sampling has no beam"),
        ("search.groups=2 beam_size=3", "a multiple"),
        ("search.sample=true search.top_p=0", "top_p"),
        ("ensemble_weights=[1,2]", "does not fit"),
    ],
)
def test_options_that_do_not_fit_are_refused(arguments, message, cli, quick_run):
    assert message in cli.refuses("task=caption", f"checkpoint={quick_run}", *arguments.split())


def test_models_of_different_kinds_work_as_an_ensemble(cli, quick_run, corpus):
    cli(*QUICK, "model=transformer", "evaluate_on=[]", "out=other")
    both = (f"checkpoint={quick_run}", "ensemble=[other]")
    cli("task=evaluate", *both, *SCORED, "out=even")
    cli("task=caption", *both, "ensemble_weights=[1e9,1]", "draw=false", "out=first")
    assert captions("first/captions.json") == captions(quick_run / "captions_test.json")
    even, alone = (read(f"{folder}/metrics.json") for folder in ("even", quick_run))
    assert even["test/perplexity"] != alone["test/perplexity"]
    assert even["test/box_acc"] == even["test/box_acc/ensemble"]

    model, image = groundtell.load(quick_run, ensemble="other"), Corpus(corpus).regions(0)
    diverse = model.captions(image, 2, beam_size=2, groups=2, diversity=100)
    assert diverse[0].words[0].word != diverse[1].words[0].word
    with pytest.raises(InputError, match="top_k does nothing"):
        model.caption(image, top_k=2)


def test_options_are_marked_and_leave_the_plain_scores_alone(cli, quick_run):
    run = (
        "task=evaluate",
        f"checkpoint={quick_run}",
        "scoring.meteor=never",
        "scoring.spice=never",
    )
    run += ("callbacks.structure.maps=false", "callbacks.gallery.images=0")
    output = cli(*run, "pointing.box_prior=true", "rare_bonus=9", "out=options")
    ours, stored = read("options/metrics.json"), read(quick_run / "metrics.json")
    assert ours["test/box_acc"] == stored["test/box_prior/box_acc"] != stored["test/box_acc"]
    for name in ("box_acc", "cider", "f1_all"):
        assert ours[f"test/plain/{name}"] == stored[f"test/{name}"]
    lines = output.partition("\nmetric")[2].partition("\n\n")[0].splitlines()[1:]
    marked = {line.split()[-1]: line for line in lines}
    assert "with this run's options" in marked["box_acc"]
    assert "without options" in marked["plain/box_acc"]
    starts = {name.split("/")[1] for name in ours}
    assert "plain" in starts and not starts & {"refined", "favoured", "box_prior", "mnno"}
