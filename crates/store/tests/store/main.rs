//! Tests of the store through its public API.

mod blobs;
mod commits;
mod damage;
mod faults;
mod frontiers;
mod hashing;
mod lifecycle;
mod maintenance;
mod model;
mod reading;
mod retention;
mod support;
mod tables;
mod types;
mod writing;
