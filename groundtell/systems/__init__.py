"""Systems that read pictures: each writes captions, finds boxes for phrases, or does both."""

from groundtell.systems.pretrained import Pretrained
from groundtell.systems.system import Detection, System

__all__ = ["Detection", "Pretrained", "System"]
