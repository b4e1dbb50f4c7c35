//! Starts real servers and the built artifacts.
