//! `lapse proxy`.
