"""What every pytest process loads: `--mt-` options, stable ids, axes, seeds and device hooks."""
