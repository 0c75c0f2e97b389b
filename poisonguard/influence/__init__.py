"""How far removing each training row would shift a fitted model's predictions."""

from poisonguard.influence.analysis import RowInfluence
from poisonguard.influence.limits import check_size

__all__ = ["RowInfluence", "check_size"]
