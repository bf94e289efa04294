//! Why one message was refused.

use crate::error::excerpt;

/// Boxed, so that a position or a fault is returned in registers.
pub(super) type Step<T = usize> = Result<T, Box<Fault>>;

#[derive(Debug)]
pub(super) enum Fault {
    /// The text is not JSON.
    Syntax {
        at: usize,
        expected: &'static str,
    },
    TooDeep,
    /// The JSON does not fit the columns. `path` leads to the field, innermost name first.
    Field {
        path: Vec<String>,
        cause: String,
    },
}

impl Fault {
    #[cold]
    pub fn syntax(at: usize, expected: &'static str) -> Box<Self> {
        Box::new(Self::Syntax { at, expected })
    }

    #[cold]
    pub fn field(cause: impl Into<String>) -> Box<Self> {
        Box::new(Self::Field { path: Vec::new(), cause: cause.into() })
    }

    /// Notes that the fault lies in the field called `name`.
    #[cold]
    pub fn within(mut self: Box<Self>, name: &str) -> Box<Self> {
        if let Self::Field { path, .. } = &mut *self {
            path.push(name.to_owned());
        }
        self
    }

    /// The cause to report for `message`.
    pub fn describe(self, message: &[u8]) -> String {
        match self {
            Self::Syntax { at, expected } => match message.get(at..) {
                Some(found @ [_, ..]) => {
                    format!(
                        "invalid JSON at byte {}: expected {expected}, found `{}`",
                        at + 1,
                        excerpt(found)
                    )
                }
                _ if message.trim_ascii().is_empty() => {
                    "the message is empty; expected a JSON object".to_owned()
                }
                _ => format!(
                    "invalid JSON: it ends after {} bytes; expected {expected}",
                    message.len()
                ),
            },
            Self::TooDeep => {
                format!("the JSON is nested more than {} levels deep", super::MAX_NESTING)
            }
            Self::Field { mut path, cause } => {
                path.reverse();
                format!("field \"{}\": {cause}", path.join("."))
            }
        }
    }
}
