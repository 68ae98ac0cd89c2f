# TEMP
from groundtell.evaluation.about import About as About
from groundtell.evaluation.about import weights_digest as weights_digest
