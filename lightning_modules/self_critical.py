"""The self-critical stage of any captioner."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

from groundtell.data.batch import Batch, Sentences
from groundtell.decoding.rarity import RareClasses
from groundtell.lightning_modules.captioner import CaptionerModule
from groundtell.metrics.text.cider_reward import CiderReward
from groundtell.networks.captioner import Encoded
from groundtell.objectives.classes import ClassReward
from groundtell.objectives.sampled import Rollout, roll_out, self_critical_terms
from groundtell.settings import Node
from groundtell.settings.training import Losses


class SelfCriticalModule(CaptionerModule):
    """Goes on training the network of `source`, at a constant learning rate."""

    replayable = True

    def __init__(self, source: CaptionerModule, training: Iterable[Sentences]) -> None:
        same: Any = lambda _info: source.network  # noqa: E731
        super().__init__(source.info, source.config, network_class=same)
        self.settings, self.best_alignment = source.settings, source.best_alignment
        self.initialised, self.trained_on = True, source.trained_on
        self.options = self.recipe.self_critical
        self.learning_rate = self.options.lr
        self.cider, self.classes = CiderReward(training), ClassReward(self.info)
        self.favoured = RareClasses(self.info)

    def add_losses(self, losses: Losses) -> None:
        super().add_losses(Losses())  # the reward is all of its loss

    def obstacle_to_replay(self) -> str | None:
        return super().obstacle_to_replay() if self.network.needs_extras else None

    def schedule(self) -> Node:
        return {"_target_": "torch.optim.lr_scheduler.StepLR", "step_size": 1, "gamma": 1.0}

    def term_weights(self) -> Mapping[str, float]:
        return {"reward": 0.0}  # only logged

    def loss_terms(self, images: Encoded, batch: Batch) -> dict[str, Tensor]:
        network, baseline = self.network, None
        weight = self.options.rare_bonus
        bonus = self.favoured.bonus(weight, network, batch.regions) if weight else None
        if self.options.baseline == "greedy":
            with torch.no_grad():
                undropped = network.eval().encode(batch.regions)
                greedy = roll_out(network, undropped, 1, self.max_words, greedy=True, bonus=bonus)
                baseline = self._reward(undropped, greedy, batch)
            network.train()
            torch.clear_autocast_cache()  # casts made without a gradient would be reused
        count, temperature = self.options.samples, self.options.temperature
        samples = roll_out(network, images, count, self.max_words, False, temperature, bonus)
        rewards, counted = self._reward(images, samples, batch), batch.sentences.mask.any(2).any(1)
        return self.averaged(self_critical_terms(samples, rewards, baseline, counted), batch)

    @torch.no_grad()
    def _reward(self, images: Encoded, rollout: Rollout, batch: Batch) -> Tensor:
        captions = rollout.words, rollout.mask
        reward: Tensor = self.cider(*captions, batch.sentences)
        if weight := self.options.class_reward:
            reward = reward + weight * self.classes(*captions, batch.sentences)
        return reward + self.network.extra_reward(images, *captions)
