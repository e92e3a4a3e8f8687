"""Fitting modules, and measuring their thresholds."""
