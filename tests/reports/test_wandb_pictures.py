from groundtell.callbacks.samples import boxed_image
from tests.reports.random_results import sentence_of


def test_pictures_of_any_shape_are_logged_in_one_size_as_wandb_asks():
    sentences = (sentence_of("", "dog", {0: (0, 0, 9, 9)}, s) for s in ((50, 90), (900, 300)))
    assert len({boxed_image({"generated": sentence}).image.size for sentence in sentences}) == 1
