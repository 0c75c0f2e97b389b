"""Fitting the user's estimator, predicting with it, and finding the model inside its wrappers."""
