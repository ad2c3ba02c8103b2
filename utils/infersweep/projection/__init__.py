"""Predicting points that were not run from measured anchors. Internal."""
