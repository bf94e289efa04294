//! Statements about users, rights, resource pools and consumers.
