//! Writes whose columns go by name.

use freshetdb_sql::Insert;

use super::Planner;
use crate::Result;
use crate::write::Layout;

impl Planner<'_> {
    /// The statement as one that goes by position, if its dialect has it go by name.
    pub(super) fn by_position(
        &mut self,
        _insert: &Insert,
        _layout: &Layout,
    ) -> Result<Option<Insert>> {
        Ok(None)
    }
}
