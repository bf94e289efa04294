//! Freshet's streaming plans, operators and state.
