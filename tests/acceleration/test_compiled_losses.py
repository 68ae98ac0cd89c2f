"""What a loss computes where its kernels are compiled."""

import torch

from groundtell.acceleration.kernels import tuned
from groundtell.objectives.mixture import mixture_nll
from tests.support import assert_same_with_gradients


def test_the_fused_mixture_equals_a_cross_entropy_for_each_sample():
    shapes = (2, 3, 7), (2, 4, 7), (2, 3, 5, 4)
    a, b, z = inputs = [torch.randn(s, dtype=torch.float64, requires_grad=True) for s in shapes]
    words, mask = torch.randint(7, (2, 3)), torch.tensor([[True, True, False]] * 2)
    log_p = (a[:, :, None] + z @ b[:, None]).log_softmax(-1).mean(2)
    with tuned(compile=True):
        ours = mixture_nll(a, b, z, words, mask)
    assert_same_with_gradients(ours, -log_p.gather(2, words[..., None])[mask].sum(), inputs)
