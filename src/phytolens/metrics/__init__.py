"""Evaluation metrics for predictions against labels."""
