"""Which datasets an onboarding holds, how each is served, and what its tables are called."""
