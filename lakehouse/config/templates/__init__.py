"""Templates: a pipe or an onboarding with parameters, and the instances that a project makes of it."""
