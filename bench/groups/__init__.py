"""One module per group of figures. Each has a function `run` that takes a Plan and yields Tables."""
