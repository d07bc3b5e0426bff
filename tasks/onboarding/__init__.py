"""An onboarding as its tasks see it, and what they report and are asked through its landing zone."""
