"""Attacks to try on a user's own data and model, and how the guard fares against each."""

from poisonguard.drill.attacks import ATTACKS
from poisonguard.drill.result import Drill, Trial
from poisonguard.drill.run import run_drill

__all__ = ["ATTACKS", "Drill", "Trial", "run_drill"]
