//! Freshet's commit log, topics and catalog records.
