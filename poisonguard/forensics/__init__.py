"""From a model's wrong predictions to the training rows that taught them."""
