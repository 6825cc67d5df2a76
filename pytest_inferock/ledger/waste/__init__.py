"""Avoidable spend: what the customer could have saved by asking differently."""
