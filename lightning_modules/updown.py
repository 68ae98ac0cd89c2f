"""Up-Down. Its object losses come from the `losses` group, as any captioner's do."""

from groundtell.lightning_modules.captioner import CaptionerModule
from groundtell.networks.updown import UpDown


class UpDownModule(CaptionerModule):
    network_class = UpDown
