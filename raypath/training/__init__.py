"""Splits, augmentation and fitting."""
