import contextlib
import shutil

import pytest
import torch

from tests import stand_ins


@pytest.fixture(scope="package")
def stand_in_folder(tmp_path_factory):
    """Tiny pictures and their captions, and tiny random models under the default names."""
    import transformers

    with contextlib.chdir(folder := tmp_path_factory.mktemp("systems")):
        torch.manual_seed(0)
        stand_ins.write_data()
        stand_ins.write_pretrained(transformers)
    return folder


@pytest.fixture
def stand_in_files(cli, stand_in_folder):
    shutil.copytree(stand_in_folder, ".", dirs_exist_ok=True)
