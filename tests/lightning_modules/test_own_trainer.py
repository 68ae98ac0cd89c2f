"""The modules under a user's own Trainer."""

import pytest
from pytorch_lightning import Trainer

from groundtell.callbacks.captions import CaptionEvaluation
from groundtell.datamodules.corpus_module import CorpusModule
from groundtell.lightning_modules.captioner import CaptionerModule
from groundtell.lightning_modules.gvd_cvae import GvdCvaeModule
from groundtell.lightning_modules.rivals import GvdSupervisedModule
from groundtell.networks.updown import UpDown


@pytest.mark.parametrize(
    ("kind", "settings", "as_loaders"),
    [
        (GvdCvaeModule, {"appearance_size": 8, "decoder_evidence": 1.5}, False),
        (GvdCvaeModule, {"appearance_size": 8, "decoder_evidence": 1.5}, True),
        (GvdSupervisedModule, {"appearance_size": 8}, False),
        (CaptionerModule, {"network_class": UpDown, "object_size": 8}, False),
    ],
)
def test_modules_work_in_a_users_own_trainer(kind, settings, as_loaders, corpus, tmp_path):
    data = CorpusModule(str(corpus), batch_images=11)
    assert [len(batch.ids) for batch in data.train_dataloader()] == [11] * 3
    module = kind(data.info, hidden_size=8, embedding_size=8, attention_size=8, **settings)
    callbacks = [] if as_loaders else [CaptionEvaluation()]
    options = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = Trainer(
        max_epochs=1, accelerator="cpu", default_root_dir=tmp_path, callbacks=callbacks, **options
    )
    trainer.fit(module, *[data.train_dataloader(), data.val_dataloader()] if as_loaders else [data])
    assert ("val/cider" in trainer.callback_metrics) != as_loaders
    assert all(part.known.any() for part in module.network.evidence_parts())
    restored = kind.load_from_checkpoint(trainer.checkpoint_callback.best_model_path)
    marked = restored.config.get("provenance", {}).get("supervision")
    assert marked == (["loss"] if kind is GvdSupervisedModule else None)
    first, again = (
        [
            (image.words, image.sentence)
            for batch in trainer.predict(own, datamodule=data)
            for image in batch
        ]
        for own in (module, restored)
    )
    assert (len(first), first) == (7, again)
