"""Recording a function's kernels as CUDA graphs, which then start with one launch.

At the papers' sizes a GPU waits for kernel launches, not for arithmetic. Off CUDA, a replay calls
the function again on the same buffers, which gains nothing but is testable.
"""

import copy
import logging
import warnings
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

log = logging.getLogger(__name__)
Action = Callable[[], Any]
_interlude = ContextVar[Callable[[Action], None] | None]("interlude", default=None)


def between_graphs(action: Action) -> None:
    """Does in-place work that no graph can hold, such as an exchange among processes. A recording
    is cut in two here, and the action is taken in its replays alone."""
    if (defer := _interlude.get()) is None:
        action()
    else:
        defer(action)


def warn_unrecorded(error: RuntimeError) -> None:
    reason = str(error).strip().splitlines()[0]
    log.warning("A CUDA graph could not be recorded (%s): going on without.", reason)


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """One for all recordings, as every stream gets its own cache of memory."""
    return torch.cuda.Stream(device)


class Recorder:
    """Its recordings share their memory, so a result lasts only until another one is replayed."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._pool = torch.cuda.graph_pool_handle() if device.type == "cuda" else None

    def record(self, *stages: Action, rehearsals: int = 2) -> list[Action]:
        """A replay of each stage, to be called in this order. A RuntimeError leaves the GPU usable.

        Libraries set themselves up and kernels compile in the rehearsals, which really run. The
        last of them refuses to wait for the device: the usual fault, met where it harms nothing.
        """
        if self.device.type != "cuda":
            return list(stages)
        main, side = torch.cuda.current_stream(self.device), _side_stream(self.device)
        side.wait_stream(main)
        try:
            with torch.cuda.stream(side):
                for left in reversed(range(rehearsals)):
                    unchanged_draws = torch.random.fork_rng([self.device])
                    with unchanged_draws, _isolated(lambda _: None), _refusing_waits(not left):
                        for stage in stages:
                            stage()
                side.synchronize()
                return [self._captured(stage) for stage in stages]
        finally:
            main.wait_stream(side)

    def _captured(self, stage: Action) -> Action:
        pieces: list[Action] = []
        with ExitStack() as capture:

            def cut(action: Action) -> None:
                capture.close()
                pieces.extend([action, capture.enter_context(self._capturing())])

            pieces.append(capture.enter_context(self._capturing()))
            with _isolated(cut):
                result = stage()

        def replay() -> Any:
            for piece in pieces:
                piece()
            return result

        return replay

    @contextmanager
    def _capturing(self) -> Iterator[Action]:
        """Up to torch 2.12, a capture that fails leaves the generator and the allocator in it."""
        graph, generator = torch.cuda.CUDAGraph(), torch.cuda.default_generators[self.device.index]
        untouched = generator.clone_state()
        with torch.inference_mode(False):  # the generator's tensors outlive an evaluation
            # A loader's thread may pin memory meanwhile.
            graph.capture_begin(self._pool, capture_error_mode="thread_local")
        try:
            try:
                yield graph.replay
            finally:
                graph.capture_end()
        except RuntimeError:
            generator.graphsafe_set_state(untouched)
            for name in ("_cuda_endAllocateToPool", "_cuda_endAllocateCurrentStreamToPool"):
                with suppress(AttributeError, RuntimeError):  # renamed since, or ended already
                    getattr(torch._C, name)(self.device.index, self._pool)
            raise


@contextmanager
def _isolated(defer: Callable[[Action], None]) -> Iterator[None]:
    """Without torch's caches of cast and parametrised weights: a graph that read one of them would
    keep today's weights for good."""
    token, cached = _interlude.set(defer), parametrize._cache
    parametrize._cache = {}
    torch.clear_autocast_cache()
    try:
        yield
    finally:
        torch.clear_autocast_cache()
        parametrize._cache = cached
        _interlude.reset(token)


@contextmanager
def _refusing_waits(refuses: bool) -> Iterator[None]:
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # that the mode is a prototype
        torch.cuda.set_sync_debug_mode("error" if refuses else before)
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)


def _mapped(value: Any, function: Callable[[Any], Any]) -> Any:
    """A copy of nested tuples, lists and plain objects, with `function` of each leaf."""
    if isinstance(value, tuple | list):
        parts = [_mapped(part, function) for part in value]
        return getattr(type(value), "_make", type(value))(parts)
    if isinstance(value, Tensor | nn.Module) or not hasattr(value, "__dict__"):
        return function(value)
    twin = copy.copy(value)
    vars(twin).update({name: _mapped(part, function) for name, part in vars(value).items()})
    return twin


class RecordedCalls:
    """Replays a function without gradients, once its arguments have often had the same shapes."""

    PATIENCE = 3  # plain calls, which together cost about what recording does
    MOST = 4  # recordings, each of which keeps a copy of its arguments

    def __init__(self, function: Callable[..., Any], device: torch.device) -> None:
        self._function, self._failed = function, False
        self._recorder, self._calls = Recorder(device), Counter[Hashable]()
        self.recordings: dict[Hashable, tuple[list[Any], Action]] = {}

    def __call__(self, *arguments: Any) -> Any:
        """The function's result, or None if the caller is to compute it plainly."""
        leaves: list[Any] = []
        _mapped(arguments, leaves.append)
        key = tuple((x.shape, x.dtype) if isinstance(x, Tensor) else repr(x) for x in leaves)
        self._calls[key] += 1
        due = self._calls[key] == self.PATIENCE + 1 and len(self.recordings) < self.MOST
        if due and not self._failed:
            self._record(key, arguments, leaves)
        if self._failed or key not in self.recordings:
            return None
        buffers, replay = self.recordings[key]
        for buffer, leaf in zip(buffers, leaves, strict=True):
            if isinstance(leaf, Tensor):
                buffer.copy_(leaf)
        return _mapped(replay(), torch.clone)

    def _record(self, key: Hashable, arguments: Any, leaves: list[Any]) -> None:
        if not self.recordings:
            torch.cuda.empty_cache()  # nothing else frees the memory of earlier, dropped graphs
        buffers = [x.clone() if isinstance(x, Tensor) else x for x in leaves]
        function, layout = self._function, _mapped(arguments, lambda _: None)

        def call() -> Any:  # on new objects, so that nothing stays cached on them
            remaining = iter(buffers)
            return function(*_mapped(layout, lambda _: next(remaining)))

        try:
            self.recordings[key] = buffers, self._recorder.record(call, rehearsals=1)[0]
        except RuntimeError as error:
            warn_unrecorded(error)
            self._failed = True
