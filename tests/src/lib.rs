//! Freshet's end-to-end tests.
