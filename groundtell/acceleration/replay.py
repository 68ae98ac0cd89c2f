"""Training steps as replays of CUDA graphs: the forward pass, the backward pass and the update."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from groundtell.acceleration import without_autocast
from groundtell.acceleration.buckets import Buckets, Shape, padded
from groundtell.acceleration.casts import WeightCasts
from groundtell.acceleration.devices import copies_without_waiting
from groundtell.acceleration.graphs import Action, Recorder, warn_unrecorded
from groundtell.data.batch import AnnotatedBatch, Batch, Regions, Sentences, Targets

Losses = tuple[Tensor, dict[str, Tensor]]  # the loss, and its named terms
Step = Callable[[Sequence[Tensor]], Losses]  # which may read no value back
Function = TypeVar("Function", bound=Callable[..., Any])


def replayable(function: Function) -> Function:
    """Says of a loss term that it reads no value back, so that a recording can hold it."""
    function.replayable = True  # type: ignore[attr-defined]
    return function


def clip_gradients(optimizer: torch.optim.Optimizer, limit: float | None, by_value: bool) -> None:
    parameters = [p for group in optimizer.param_groups for p in group["params"]]
    if limit and by_value:
        torch.nn.utils.clip_grad_value_(parameters, limit)
    elif limit:
        torch.nn.utils.clip_grad_norm_(parameters, limit)


class _Recording(NamedTuple):
    buffers: list[Tensor]
    forward: Callable[[], tuple[Tensor, list[str]]]  # the loss and its terms, and their names
    backward: Callable[[], list[bool]]  # which parameters have a gradient


class _Backward(torch.autograd.Function):
    """Gives a replayed loss its backward pass, so that it is used like any other loss."""

    @staticmethod
    def forward(ctx: Any, loss: Tensor, backward: Callable[[Tensor], Any], *_: Tensor) -> Tensor:
        ctx.backward_pass = backward
        return loss.clone()

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *ctx.backward_pass(upstream)


class Replays:
    """One recording for each set of input shapes. Call `backward` before the next replay.

    Args:
        through_autograd: Lets autograd hand out the gradients, as DDP's hooks need. Setting them
            directly is quicker, and leaves no node behind that a later recording would meet.
    """

    def __init__(self, parameters: Iterable[Tensor], through_autograd: bool = False) -> None:
        self._parameters = [parameter for parameter in parameters if parameter.requires_grad]
        self._gradients = [torch.empty_like(parameter) for parameter in self._parameters]
        self._addresses = {gradient.data_ptr() for gradient in self._gradients}
        self.device = self._parameters[0].device
        self._recorder, self._casts = Recorder(self.device), WeightCasts(self._parameters)
        self._upstream = torch.ones((), device=self.device)
        self._through_autograd = through_autograd
        self._anchor = torch.zeros((), device=self.device, requires_grad=True)
        self._recordings: dict[Hashable, _Recording] = {}
        self._update: tuple[Hashable, list[Tensor], Action] | None = None
        self.replayed = self.updated = 0  # steps so far

    def __len__(self) -> int:
        return len(self._recordings)

    def knows(self, inputs: Sequence[Tensor]) -> bool:
        return tuple(part.shape for part in inputs) in self._recordings

    def __call__(self, step: Step, inputs: Sequence[Tensor]) -> Losses:
        """`step` is called only for shapes that are new."""
        for parameter in self._parameters:
            if self._is_buffer(gradient := parameter.grad):  # it is being accumulated
                parameter.grad = gradient.clone()  # type: ignore[union-attr]
        shapes = tuple(part.shape for part in inputs)
        if shapes not in self._recordings:
            buffers = [part.to(self.device, copy=True) for part in inputs]
            self._recordings[shapes] = self._record(step, buffers)
        recording, queued = self._recordings[shapes], copies_without_waiting(self.device)
        for buffer, part in zip(recording.buffers, inputs, strict=True):
            buffer.copy_(part, non_blocking=queued)
        values, names = recording.forward()
        loss, *terms = values.clone()
        self.replayed += 1

        def backward(upstream: Tensor) -> list[Tensor | None]:
            self._upstream.copy_(upstream)
            return self._hand_out(recording.backward())

        leaves = self._parameters if self._through_autograd else [self._anchor]
        return _Backward.apply(loss, backward, *leaves), dict(zip(names, terms, strict=True))

    def _is_buffer(self, gradient: Tensor | None) -> bool:
        return gradient is not None and gradient.data_ptr() in self._addresses

    def _hand_out(self, reached: list[bool]) -> list[Tensor | None]:
        pairs = zip(self._gradients, reached, strict=True)
        if self._through_autograd:  # which takes over a tensor that no one else holds
            return [gradient.detach() if has else None for gradient, has in pairs]
        for parameter, (gradient, has) in zip(self._parameters, pairs, strict=True):
            if has:
                earlier = parameter.grad
                parameter.grad = gradient if earlier is None else earlier.add_(gradient)
        return [None]

    def _record(self, step: Step, buffers: list[Tensor]) -> _Recording:
        # These do not refer to `self`, so that dropping it frees the graphs at once.
        casts, upstream, targets = self._casts, self._upstream, self._gradients
        losses: list[Tensor] = []

        def forward() -> tuple[Tensor, list[str]]:
            with casts.refreshed():
                loss, terms = step(buffers)
            losses[:] = [loss]
            return torch.stack([loss, *terms.values()]).detach(), list(terms)

        def backward() -> list[bool]:
            with without_autocast(upstream):
                gradients = casts.gradients(losses.pop(), upstream)
            alike = defaultdict(list)  # only such tensors are copied by one kernel
            for target, gradient in zip(targets, gradients, strict=True):
                if gradient is not None:
                    alike[gradient.dtype, gradient.is_contiguous()].append((target, gradient))
            for pairs in alike.values():
                torch._foreach_copy_([target for target, _ in pairs], [new for _, new in pairs])
            return [gradient is not None for gradient in gradients]

        if self._through_autograd:  # DDP made its nodes on a stream of its own
            getattr(torch.autograd.graph, "set_warn_on_accumulate_grad_stream_mismatch", id)(False)
        return _Recording(buffers, *self._recorder.record(forward, backward))

    def update(self, optimizer: torch.optim.Optimizer, limit: float | None, by_value: bool) -> bool:
        """Clips and takes a step of fused Adam in one replay, and clears the gradients. It does
        nothing and gives False for any other optimiser, or other gradients than one replay's."""
        groups = optimizer.param_groups
        if type(optimizer) not in (torch.optim.Adam, torch.optim.AdamW):
            return False
        moved = [p for group in groups for p in group["params"] if p.grad is not None]
        options = [[v for k, v in group.items() if k not in ("params", "lr")] for group in groups]
        key = repr(options), limit, by_value, *(p.grad.data_ptr() for p in moved)
        if self._update is None:
            ready = all(self._is_buffer(p.grad) and p in optimizer.state for p in moved)
            # The first step is a plain one, which sets up the state and the kernels.
            if not (ready and self.replayed > 1 and all(group["fused"] for group in groups)):
                return False
            self._update = key, *self._record_update(optimizer, limit, by_value)
        recorded, rates, replay = self._update
        if key != recorded:
            return False
        for rate, group in zip(rates, groups, strict=True):
            rate.fill_(group["lr"])
        replay()
        for parameter in moved:
            parameter.grad = None
        self.updated += 1
        return True

    def _record_update(
        self, optimizer: torch.optim.Optimizer, limit: float | None, by_value: bool
    ) -> tuple[list[Tensor], Action]:
        """The learning rates enter as tensors, and schedules and checkpoints never see those."""
        groups = optimizer.param_groups
        rates = [torch.zeros((), device=self.device) for _ in groups]

        def update() -> None:
            before = [dict(group) for group in groups]
            for group, rate in zip(groups, rates, strict=True):
                group |= {"lr": rate, "capturable": rate.is_cuda}
            try:
                clip_gradients(optimizer, limit, by_value)
                optimizer.step()
            finally:
                for group, options in zip(groups, before, strict=True):
                    group |= options

        return rates, self._recorder.record(update, rehearsals=0)[0]


class ReplayedSteps:
    """Replays a loss of batches. Its weights, such as β, and a batch's divisors are inputs too."""

    def __init__(
        self, loss: Callable[[Any, Mapping[str, Any]], Losses], replays: Replays, max_words: int
    ) -> None:
        self.loss, self.replays, self.buckets = loss, replays, Buckets(max_words)
        self.failed = False

    def padded(self, batch: Any) -> Any:
        if self.failed or not isinstance(batch, Batch | AnnotatedBatch):
            return batch
        shape = self.buckets.choose(Shape.of(batch))
        return batch if shape is None else padded(batch, shape)

    def takes(self, batch: Any) -> bool:
        usable = not self.failed and isinstance(batch, Batch | AnnotatedBatch)
        return usable and not batch.regions.extras and Shape.of(batch) in self.buckets.shapes

    def update(self, optimizer: torch.optim.Optimizer, limit: float | None, by_value: bool) -> bool:
        """As `Replays.update`."""
        try:
            return not self.failed and self.replays.update(optimizer, limit, by_value)
        except RuntimeError as error:
            if self.replays.updated:
                raise
            warn_unrecorded(error)
            self.failed = True
            return False

    def __call__(self, batch: Any, weights: Mapping[str, float]) -> Losses:
        loss, ids, names, counted = self.loss, batch.ids, list(weights), bool(batch.word_share)
        first_word, first_target = len(Regions._fields), len(Regions._fields) + len(batch.sentences)

        def step(inputs: Sequence[Tensor]) -> Losses:
            (sentence_share, word_share, *values), *parts = inputs
            regions, sentences = parts[:first_word], parts[first_word:first_target]
            fields: list[Any] = [ids, Regions(*regions), Sentences(*sentences), sentence_share]
            fields.append(word_share if counted else None)
            if targets := parts[first_target:]:
                fields.append(Targets(*targets))
            same = (AnnotatedBatch if targets else Batch)(*fields)
            return loss(same, dict(zip(names, values, strict=True)))

        shares = float(batch.sentence_share), batch.word_share or 0
        inputs = [torch.tensor([*shares, *weights.values()]), *batch.regions, *batch.sentences]
        inputs += getattr(batch, "targets", ())
        if not self.failed:
            try:
                return self.replays(step, inputs)
            except RuntimeError as error:
                if self.replays.knows(inputs):
                    raise
                warn_unrecorded(error)
                self.failed = True
        return step([part.to(self.replays.device) for part in inputs])
