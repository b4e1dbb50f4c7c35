"""Lapse's benchmarks. scripts/bench installs the peers and runs them."""
