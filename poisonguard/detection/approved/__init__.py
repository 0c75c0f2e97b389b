"""Testing new rows against approved ones, whatever shape the poison takes."""

from poisonguard.detection.approved.batch import FEWEST_APPROVED, judge_batch, sampled
from poisonguard.detection.approved.evidence import FALSE_ALARMS

__all__ = ["FALSE_ALARMS", "FEWEST_APPROVED", "judge_batch", "sampled"]
