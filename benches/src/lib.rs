//! Freshet's benchmarks.
