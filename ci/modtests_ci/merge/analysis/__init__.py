"""What the results mean: their groups, history, quarantine, and commands to reproduce them."""
