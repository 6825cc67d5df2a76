"""Sends graded calls to an OpenTelemetry collector. Only `collector` imports OpenTelemetry, and only when asked."""
