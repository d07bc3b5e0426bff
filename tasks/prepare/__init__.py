"""Setting an onboarding up at its source, and tearing it down."""
