//! Ad ids from a file.
