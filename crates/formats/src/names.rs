//! Matching the names in an input to declared columns, and keeping those of an output apart.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{FieldRef, Fields, Schema};
use hashbrown::{HashMap, HashSet};

/// Finds a field by name, ignoring case.
#[derive(Debug)]
pub(crate) struct Names {
    /// Each field under its lower-case name and, taking precedence, its declared one.
    positions: HashMap<Box<[u8]>, usize>,
}

impl Names {
    pub fn new(fields: &Fields) -> Self {
        let declared = fields.iter().map(|field| field.name().clone()).enumerate();
        let folded = declared.clone().map(|(position, name)| (position, name.to_lowercase()));
        let positions =
            folded.chain(declared).map(|(position, name)| (name.into_bytes().into(), position));
        Self { positions: positions.collect() }
    }

    pub fn find(&self, name: &[u8]) -> Option<usize> {
        if let Some(&position) = self.positions.get(name) {
            return Some(position);
        }
        if name.iter().all(|byte| byte.is_ascii() && !byte.is_ascii_uppercase()) {
            return None;
        }
        let folded = str::from_utf8(name).ok()?.to_lowercase();
        self.positions.get(folded.as_bytes()).copied()
    }
}

/// The first few of `names`, quoted, for a message.
pub(crate) fn list(names: impl IntoIterator<Item = impl AsRef<[u8]>>) -> String {
    const MAX_SHOWN: usize = 12;
    let mut names = names.into_iter();
    let quote = |name: &[u8]| format!("\"{}\"", crate::error::excerpt(name));
    let shown: Vec<_> = names.by_ref().take(MAX_SHOWN).map(|name| quote(name.as_ref())).collect();
    match names.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// The names of `fields`, for a message.
pub(crate) fn list_fields(fields: &Fields) -> String {
    list(fields.iter().map(|field| field.name()))
}

pub(crate) fn repeated_name(fields: &Fields) -> Option<&str> {
    let mut seen = HashSet::with_capacity(fields.len());
    fields.iter().map(|field| field.name().as_str()).find(|&name| !seen.insert(name))
}

/// `batch` with the repeats of a name `a` called `a_2`, `a_3` and so on. Other columns keep theirs.
pub fn with_distinct_names(batch: &RecordBatch) -> RecordBatch {
    let fields = batch.schema_ref().fields();
    if repeated_name(fields).is_none() {
        return batch.clone();
    }
    let mut taken: HashSet<_> = fields.iter().map(|field| field.name().clone()).collect();
    let mut seen = HashSet::new();
    let rename = |field: &FieldRef| {
        let (mut name, mut number) = (field.name().clone(), 1);
        if !seen.insert(name.clone()) {
            while !taken.insert(name.clone()) {
                number += 1;
                name = format!("{}_{number}", field.name());
            }
        }
        field.as_ref().clone().with_name(name)
    };
    let schema = Schema::new(fields.iter().map(rename).collect::<Fields>());
    RecordBatch::try_new(Arc::new(schema), batch.columns().to_vec()).expect("only names changed")
}
