//! Paces bulk work, so that other clients do not feel it.
