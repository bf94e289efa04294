//! Who may do what.

use datafusion::execution::SessionState;

/// Has `state` act for the same user as `outer`.
pub(crate) fn inherit(_state: &mut SessionState, _outer: &SessionState) {}
