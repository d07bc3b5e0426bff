"""Guided onboarding, which the dashboard and `lakehouse init` share."""
