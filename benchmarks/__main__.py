"""python -m benchmarks parts=[score,final] baseline=CHECKOUT. `Settings` lists the keys."""

import json
import tempfile
from pathlib import Path

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from benchmarks.commands import PARTS
from benchmarks.measuring import Bench, Settings


def main(arguments: list[str] | None = None) -> None:
    try:
        merged = OmegaConf.merge(OmegaConf.structured(Settings), OmegaConf.from_cli(arguments))
    except OmegaConfBaseException as error:
        raise SystemExit(f"{error}\nbenchmarks/measuring.py lists the keys.") from None
    settings = OmegaConf.to_object(merged)
    assert isinstance(settings, Settings)
    settings.check(PARTS)
    (out := Path(settings.out)).mkdir(parents=True, exist_ok=True)
    figures: dict[str, float] = {}
    for part in settings.parts:
        with tempfile.TemporaryDirectory(dir=out) as scratch:  # the inputs may not fit in /tmp
            measured = PARTS[part](Bench(settings, Path(scratch).resolve()))
        print("\n".join(f"{name:50}{value:10.4g}" for name, value in measured.items()), flush=True)
        figures |= measured
        (out / "benchmarks.json").write_text(json.dumps(figures, indent=2))


if __name__ == "__main__":
    main()
