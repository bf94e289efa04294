//! A streaming SQL database on Apache DataFusion.
