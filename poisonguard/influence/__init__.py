"""How far removing each training row would shift a fitted model's predictions."""

from poisonguard.influence.analysis import Influence
from poisonguard.influence.sizes import check_size

__all__ = ["Influence", "check_size"]
