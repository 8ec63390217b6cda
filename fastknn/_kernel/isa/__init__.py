"""One extension for each instruction set, and the check of which ones this CPU runs."""
