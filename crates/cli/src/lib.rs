//! The Freshet shell.
