//! Turns ad-offline events into UNLINK.
