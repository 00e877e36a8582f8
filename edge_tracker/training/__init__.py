"""Recipes, pair sampling, augmentation and the training loop."""
