"""Other tools, each as a program that a scenario times."""
