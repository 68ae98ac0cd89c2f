"""Times a whole training step: forward, backward, clipping and Adam."""

import statistics
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

from groundtell.acceleration.devices import training_step
from groundtell.acceleration.kernels import tuned
from groundtell.acceleration.linear import FLOP_FORMULAS
from groundtell.acceleration.replay import Replays, clip_gradients
from groundtell.bench.measuring import matrix_product_rate, now, peak_megabytes
from groundtell.bench.workload import Workload
from groundtell.data.info import CorpusInfo
from groundtell.networks.captioner import Captioner, Mean
from groundtell.networks.gvd_cvae import GvdCvae
from groundtell.networks.latent_transformer import LatentTransformer
from groundtell.networks.literal.recurrent import gvd_cvae_terms, updown_terms
from groundtell.networks.literal.transformer import transformer_terms
from groundtell.networks.transformer import Transformer
from groundtell.networks.updown import UpDown
from groundtell.objectives.object_terms import ObjectTerms, cluster, perceptual
from groundtell.storage.files import replacing, write_text

Part = Literal["bfloat16", "tf32", "fused_lstm", "compile", "cuda_graphs"]  # of `gpu_tuning`
Terms = Callable[[], Mapping[str, Tensor]]
_GPU_STEPS = 10  # in one timing, so that the host can run ahead as it does in training
_EXTRACTED_WIDTH = 128


@dataclass
class StepTimer:
    device: torch.device
    repeats: int
    parts: Collection[str] = ()  # of `Part`, for the fast path; the literal one is plain float32
    traces: Path | None = None
    megabytes: dict[str, float] = field(default_factory=dict)  # of the latest timings

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled="bfloat16" in self.parts)

    def tuned(self) -> AbstractContextManager[None]:
        return tuned(**{part: part in self.parts for part in ("tf32", "fused_lstm", "compile")})

    def step(self, network: Captioner[Any], terms: Terms, fast: bool = True) -> Callable[[], None]:
        timer = self if fast else replace(self, parts=())
        adam = torch.optim.Adam(network.parameters(), lr=1e-5, fused=fast or None)
        replays = Replays(network.parameters()) if "cuda_graphs" in timer.parts else None

        def total(_: object) -> tuple[Tensor, dict[str, Tensor]]:
            with training_step():
                return torch.stack(list(terms().values())).sum(), {}

        def run() -> None:
            network.zero_grad()
            with timer.tuned():
                with timer.autocast():
                    loss, _ = total(()) if replays is None else replays(total, ())
                loss.backward()
            if replays is None or not replays.update(adam, 1.0, False):
                clip_gradients(adam, 1.0, False)
                adam.step()

        return run

    def median_seconds(self, steps: Mapping[str, Callable[[], object]]) -> dict[str, float]:
        """After a warm-up, which gives the memory. The steps take turns, so that a slow spell
        hits them alike."""
        times: dict[str, list[float]] = {name: [] for name in steps}
        count, self.megabytes = _GPU_STEPS if self.device.type == "cuda" else 1, {}
        for name, run in steps.items():
            with peak_megabytes(self.device) as peak:
                run()
                self.megabytes[name] = peak()
            for _ in range(count - 1):  # a GPU records some work only when it recurs
                run()
        for _ in range(self.repeats):
            for name, run in steps.items():
                start = now(self.device)
                for _ in range(count):
                    run()
                times[name].append((now(self.device) - start) / count)
        return {name: statistics.median(seconds) for name, seconds in times.items()}

    def figures(self, times: Mapping[str, float], family: str, captions: int) -> dict[str, float]:
        columns = {
            "seconds": times,
            "captions_per_second": {name: captions / value for name, value in times.items()},
            "peak_mb": self.megabytes,
        }
        return {f"{k}/{family}/{n}": v for k, column in columns.items() for n, v in column.items()}

    @cached_property
    def rate(self) -> float:
        dtype = torch.bfloat16 if "bfloat16" in self.parts else torch.float32
        return matrix_product_rate(self.device, dtype)

    def matmul_percent(self, terms: Terms, seconds: float) -> float:
        """The step's matrix products a second, as a share of the device's measured rate."""
        with FlopCounterMode(display=False, custom_mapping=FLOP_FORMULAS) as counter:
            with self.autocast():
                loss = torch.stack(list(terms().values())).sum()
            loss.backward()
        return 100 * counter.get_total_flops() / seconds / self.rate

    def trace(self, name: str, run: Callable[[], None]) -> None:
        if self.traces is None:
            return
        with torch.profiler.profile() as profile:
            run()
            now(self.device)
        with replacing(self.traces / f"trace_{name}.json") as partial:
            profile.export_chrome_trace(str(partial))
        order = f"self_{'device' if self.device.type == 'cuda' else 'cpu'}_time_total"
        table = profile.key_averages().table(order, row_limit=30, max_name_column_width=90)
        write_text(self.traces / f"trace_{name}.txt", table)

    def compare(
        self,
        family: str,
        captions: int,
        literal: tuple[Captioner[Any], Terms],
        fast: Mapping[str, tuple[Captioner[Any], Terms]],
    ) -> dict[str, float]:
        steps = {"literal": self.step(*literal, False)}
        steps |= {name: self.step(*pair) for name, pair in fast.items()}
        first = next(iter(fast))
        if self.device.type == "cpu":  # the same step, with every product left to torch
            without_onednn = torch.backends.mkldnn.flags(False, allow_tf32=None)
            steps["plain_products"] = without_onednn(steps[first])
        times = self.median_seconds(steps)
        found = self.figures(times, family, captions)
        if "plain_products" in times:
            found[f"speedup/{family}_products"] = times["plain_products"] / times[first]
        for name, (_, terms) in fast.items():
            found[f"matmul_percent/{family}/{name}"] = self.matmul_percent(terms, times[name])
            self.trace(f"{family}_{name}", steps[name])
        return found


def bench_gvd_cvae(
    workload: Workload, sizes: Mapping[str, Any], timer: StepTimer
) -> dict[str, float]:
    regions, sentences = workload.batch(timer.device)
    gumbel = GvdCvae(workload.info(), **sizes).to(timer.device)
    exact = GvdCvae(workload.info(), estimator="exact", **sizes).to(timer.device)
    found = timer.compare(
        "gvd_cvae",
        workload.images * workload.captions,
        (gumbel, lambda: gvd_cvae_terms(gumbel, regions, sentences)),
        {
            "gumbel": (gumbel, lambda: gumbel.loss_terms(gumbel.encode(regions), sentences)),
            "exact": (exact, lambda: exact.loss_terms(exact.encode(regions), sentences)),
        },
    )
    literal = found["seconds/gvd_cvae/literal"]
    return found | {
        "overhead_percent/word_evidence": _evidence_percent(workload, sizes, timer),
        "speedup/gvd_cvae": literal / found["seconds/gvd_cvae/exact"],
        "speedup/gvd_cvae_gumbel": literal / found["seconds/gvd_cvae/gumbel"],
    }


def _evidence_percent(workload: Workload, sizes: Mapping[str, Any], timer: StepTimer) -> float:
    """What evidence for every word adds to a step of `model=gvd_cvae` that has none at all. The
    features are as wide as extraction leaves them, and every fourth word can be grounded."""
    workload = replace(workload, feature_size=min(workload.feature_size, _EXTRACTED_WIDTH))
    (regions, sentences), info = workload.batch(timer.device), _with_classes(workload.info())
    settings = {"clipped_words": "groundable", "latent_words": "groundable", **sizes}

    def step(weight: float) -> Callable[[], None]:
        weights: dict[str, Any] = {"decoder_evidence": weight, "posterior_evidence": weight}
        network = GvdCvae(replace(info, has_logits=True), estimator="exact", **weights, **settings)
        for table in (table for part in network.evidence_parts() for table in part.buffers()):
            table.normal_(std=workload.feature_size**-0.5)
        network.to(timer.device)
        return timer.step(network, lambda: network.loss_terms(network.encode(regions), sentences))

    times = timer.median_seconds({"none": step(0), "all": step(1)})
    return 100 * (times["all"] / times["none"] - 1)


def _with_classes(info: CorpusInfo) -> CorpusInfo:
    return replace(info, word_classes=[-1 if i % 4 else 0 for i in range(len(info.words))])


def bench_updown(
    workload: Workload, sizes: Mapping[str, Any], timer: StepTimer
) -> dict[str, float]:
    (regions, sentences), info = workload.batch(timer.device), workload.info()
    network = UpDown(info, **sizes).to(timer.device)
    losses = ObjectTerms(info, {"cluster": cluster, "perceptual": perceptual}).to(timer.device)

    def with_losses() -> dict[str, Tensor]:
        images = network.encode(regions)
        extra = losses(images.objects, regions.labels, regions.mask, network.embedding)
        return {**network.loss_terms(images, sentences), **extra}

    found = timer.compare(
        "updown",
        workload.images * workload.captions,
        (network, lambda: updown_terms(network, regions, sentences)),
        {
            "fast": (network, lambda: network.loss_terms(network.encode(regions), sentences)),
            "with_losses": (network, with_losses),
        },
    )
    fast = found["seconds/updown/fast"]
    return found | {
        "speedup/updown": found["seconds/updown/literal"] / fast,
        "overhead_percent/object_losses": 100 * (found["seconds/updown/with_losses"] / fast - 1),
    }


def bench_transformer(
    workload: Workload, sizes: Mapping[str, Any], timer: StepTimer
) -> dict[str, float]:
    """The latent region has word evidence, and every fourth word can be grounded."""
    (regions, sentences), info = workload.batch(timer.device), _with_classes(workload.info())
    plain = Transformer(info, **sizes).to(timer.device)
    latent = LatentTransformer(info, attention_size=sizes["hidden_size"], **sizes)
    for evidence in latent.to(timer.device).evidence_parts():
        evidence.vectors[::4].normal_(std=workload.feature_size**-0.5)

    def fast(network: Captioner[Any]) -> Terms:
        def terms() -> dict[str, Tensor]:
            sums = network.loss_terms(network.encode(regions), sentences).items()
            return {name: t.total / t.items if isinstance(t, Mean) else t for name, t in sums}

        return terms

    found = timer.compare(
        "transformer",
        workload.images * workload.captions,
        (plain, lambda: transformer_terms(plain, regions, sentences)),
        {"fast": (plain, fast(plain)), "latent": (latent, fast(latent))},
    )
    seconds = found["seconds/transformer/fast"]
    return found | {
        "speedup/transformer": found["seconds/transformer/literal"] / seconds,
        "overhead_percent/latent_region": 100 * (found["seconds/transformer/latent"] / seconds - 1),
    }
