//! Freshet's SQL statements.
