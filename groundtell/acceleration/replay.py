"""Records a step's forward and backward pass as a CUDA graph, and replays it.

At the papers' sizes a GPU waits for kernel launches, not for arithmetic.
"""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import torch
from torch import Tensor

from groundtell.acceleration import without_autocast
from groundtell.acceleration.devices import copies_without_waiting

# From tensors to the loss and to named values, none of which it may read back.
Step = Callable[[Sequence[Tensor]], tuple[Tensor, dict[str, Tensor]]]
Function = TypeVar("Function", bound=Callable[..., Any])


def replayable(function: Function) -> Function:
    """Says of a loss term that it reads no value back, so that a recording can hold it."""
    function.replayable = True  # type: ignore[attr-defined]
    return function


class _KnownGradients(torch.autograd.Function):
    """Hands finished gradients to autograd, so that accumulation, clipping and the optimiser
    work as for any other loss."""

    @staticmethod
    def forward(ctx: Any, loss: Tensor, gradients: list[Tensor], *_: Tensor) -> Tensor:
        ctx.gradients = gradients
        return loss.clone()

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *torch._foreach_mul(ctx.gradients, upstream)


class Replays:
    """One recording for each set of input shapes. Call `backward` before the next replay.

    Off CUDA a replay runs the step again on the same buffers, which gains nothing but is testable.
    """

    def __init__(self, parameters: Iterable[Tensor]) -> None:
        self._parameters = [parameter for parameter in parameters if parameter.requires_grad]
        self._gradients = [torch.empty_like(parameter) for parameter in self._parameters]
        self.device = self._parameters[0].device
        self._recordings: dict[Any, tuple[list[Tensor], Callable[[], Tensor]]] = {}
        self._names: list[str] = []
        self.replayed = 0  # steps so far
        if self.device.type == "cuda":
            self._pool, self._stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream()

    def __len__(self) -> int:
        return len(self._recordings)

    def knows(self, inputs: Sequence[Tensor]) -> bool:
        return tuple(part.shape for part in inputs) in self._recordings

    def __call__(self, step: Step, inputs: Sequence[Tensor]) -> tuple[Tensor, dict[str, Tensor]]:
        """`step` is called only for shapes that are new."""
        shapes = tuple(part.shape for part in inputs)
        if shapes not in self._recordings:
            buffers = [part.to(self.device, copy=True) for part in inputs]
            self._recordings[shapes] = buffers, self._record(lambda: self._run(step, buffers))
        buffers, replay = self._recordings[shapes]
        for buffer, part in zip(buffers, inputs, strict=True):
            buffer.copy_(part, non_blocking=copies_without_waiting(self.device))
        loss, *values = replay().clone()
        self.replayed += 1
        known: Tensor = _KnownGradients.apply(loss, self._gradients, *self._parameters)
        return known, dict(zip(self._names, values, strict=True))

    def _run(self, step: Step, inputs: Sequence[Tensor]) -> Tensor:
        kind = self.device.type
        dtype, mixed = torch.get_autocast_dtype(kind), torch.is_autocast_enabled(kind)
        # A cached cast would keep today's weights in the graph for good.
        torch.clear_autocast_cache()
        with torch.autocast(kind, dtype, enabled=mixed, cache_enabled=False):
            loss, values = step(inputs)
        with without_autocast(loss):
            gradients = torch.autograd.grad(loss, self._parameters, materialize_grads=True)
        torch._foreach_copy_(self._gradients, gradients)
        self._names = list(values)
        return torch.stack([loss, *values.values()]).detach()

    def _record(self, run: Callable[[], Tensor]) -> Callable[[], Tensor]:
        if self.device.type != "cuda":
            return run
        graph, main = torch.cuda.CUDAGraph(), torch.cuda.current_stream()
        self._stream.wait_stream(main)
        try:
            with torch.cuda.stream(self._stream):
                with torch.random.fork_rng([self.device]):
                    run()  # libraries set themselves up, and kernels compile, outside a recording
                    with _refusing_waits():  # the usual fault, met where it harms nothing
                        run()
                self._stream.synchronize()
                with self._capturing(graph):
                    outputs = run()
        finally:
            main.wait_stream(self._stream)

        def replay() -> Tensor:
            graph.replay()
            return outputs

        return replay

    @contextmanager
    def _capturing(self, graph: torch.cuda.CUDAGraph) -> Iterator[None]:
        """Up to torch 2.12, a capture that fails leaves the generator and the allocator in it."""
        generator = torch.cuda.default_generators[self.device.index]
        untouched = generator.clone_state()
        # A loader's thread may pin memory meanwhile.
        graph.capture_begin(self._pool, capture_error_mode="thread_local")
        try:
            try:
                yield
            finally:
                graph.capture_end()
        except RuntimeError:
            generator.graphsafe_set_state(untouched)
            for name in ("_cuda_endAllocateToPool", "_cuda_endAllocateCurrentStreamToPool"):
                with suppress(AttributeError, RuntimeError):  # renamed since, or ended already
                    getattr(torch._C, name)(self.device.index, self._pool)
            raise


@contextmanager
def _refusing_waits() -> Iterator[None]:
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # that the mode is a prototype
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)
