"""Callbacks that break or watch a run. Those that break it act only while their variable is set."""

import json
import os
import signal
import subprocess
import time
from pathlib import Path

import torch.distributed as distributed
from pytorch_lightning import Callback

from groundtell.metrics.text.suite import CaptionSuite

SABOTAGE = "callbacks.sabotage._target_=tests.helpers.Sabotage"


class Sabotage(Callback):
    """SABOTAGE=SIGTERM:4 sends that signal during step 4, and GROUP:4 sends it from outside to
    every process of the run. NAN:4 poisons that step's features.
    SABOTAGE_ONLY limits it to the folders whose name holds that text."""

    def on_train_batch_start(self, trainer, pl_module, batch, batch_idx):
        what, _, step = os.environ.get("SABOTAGE", ":0").partition(":")
        here = os.environ.get("SABOTAGE_ONLY", "") in os.path.basename(trainer.default_root_dir)
        last_of_step = (batch_idx + 1) % trainer.accumulate_grad_batches == 0
        if here and last_of_step and trainer.global_step + 1 == int(step):
            if what == "NAN":
                batch.regions.features.fill_(float("nan"))
            elif what == "GROUP":
                assert os.getpgrp() == os.getpid(), "The run needs a process group of its own."
                command = ["bash", "-c", f"kill -TERM -- -{os.getpid()}"]
                subprocess.run(command, start_new_session=True, check=True)
                time.sleep(0.5)  # a longer step, in which a worker's death would be noticed
            else:
                os.kill(os.getpid(), getattr(signal, what))


class SlurmMishaps(Callback):
    """With MISHAPS=killed,preempted,requeued, each befalls the run of seed 1, 2 or 3 once."""

    ending = False

    def on_train_batch_start(self, trainer, *_):
        if self.ending:  # a run this small would finish before SLURM's SIGKILL
            time.sleep(60)
        folder, job = Path(trainer.default_root_dir), os.environ.get("SLURM_JOB_ID")
        if "SLURM_ARRAY_TASK_ID" in os.environ:  # the last task's own id names the whole array
            job = "{SLURM_ARRAY_JOB_ID}_{SLURM_ARRAY_TASK_ID}".format_map(os.environ)
        asked = {key: os.environ.get(f"SLURM_{key}") for key in ("CPUS_PER_TASK", "MEM_PER_NODE")}
        (folder / "asked.json").write_text(json.dumps(asked))
        mishap = os.environ.get("MISHAPS", ",,").split(",")[int(folder.name[-1]) - 1]
        done = folder / f"{mishap}-{trainer.global_rank}"
        if not mishap or trainer.global_step != 4 or done.exists():
            return
        done.touch()
        commands = {
            "killed": ["scancel", "--signal=KILL", job],
            "preempted": ["scancel", "--signal=USR2", job],  # as before the time limit
            "requeued": ["scontrol", "requeue", job],
        }
        if trainer.is_global_zero:
            subprocess.run(commands[mishap], check=True)
        self.ending = mishap == "requeued"
        time.sleep(60 if mishap == "killed" else 2)


class SentBuffers(Callback):
    """Notes how many numbers DDP sends before each step, beside the word evidence's."""

    def on_train_start(self, trainer, module):
        sent = sum(buffer.numel() for buffer in trainer.model.modules_buffers)
        evidence = sum(part.vectors.numel() for part in module.network.evidence_parts())
        if trainer.is_global_zero:
            Path(trainer.default_root_dir, "sent.json").write_text(json.dumps([sent, evidence]))


class Exchanges(Callback):
    """Notes the barriers inside steps, and whether scores were waited for in a timed exchange."""

    def setup(self, trainer, module, stage):
        self.barriers, self.in_step, self.scored_before_exchange = 0, False, []
        self.real = barrier, score = distributed.barrier, CaptionSuite.score
        broadcast = trainer.strategy.broadcast
        mark = Path(trainer.default_root_dir, "scored")

        def counted(*arguments, **options):
            self.barriers += self.in_step
            return barrier(*arguments, **options)

        def slow(*arguments, **options):
            time.sleep(0 if mark.exists() else 1)
            mark.touch()
            return score(*arguments, **options)

        def watched(value, src=0):
            if isinstance(value, dict):
                self.scored_before_exchange.append(mark.exists())
            return broadcast(value, src)

        distributed.barrier, CaptionSuite.score, trainer.strategy.broadcast = counted, slow, watched

    def on_train_batch_start(self, *_):
        self.in_step = True

    def on_before_optimizer_step(self, *_):
        self.in_step = False

    def teardown(self, trainer, module, stage):
        distributed.barrier, CaptionSuite.score = self.real
        del trainer.strategy.broadcast
        if stage == "fit" and not trainer.is_global_zero:
            found = {"barriers": self.barriers, "scored_first": self.scored_before_exchange}
            Path(trainer.default_root_dir, "exchanges.json").write_text(json.dumps(found))
