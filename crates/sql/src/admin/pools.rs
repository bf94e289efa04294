use sqlparser::ast::Ident;

use crate::reader::Reader;
use crate::{Error, Name, Options, Result, Statement};

/// `{CREATE | ALTER | DROP} RESOURCE POOL [CLASSIFIER] name ...`
#[derive(Debug, Clone)]
pub struct PoolStatement {
    /// The verb.
    pub action: PoolAction,
    /// Whether it is about a classifier.
    pub is_classifier: bool,
    /// `IF NOT EXISTS` or `IF EXISTS`.
    pub is_optional: bool,
    /// The pool or classifier.
    pub name: Name,
    /// `WITH (...)` or `SET (...)`
    pub set: Options,
    /// `RESET (...)`
    pub reset: Vec<Ident>,
}

/// The verb of a [`PoolStatement`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PoolAction {
    /// `CREATE`
    Create,
    /// `ALTER`
    Alter,
    /// `DROP`
    Drop,
}

impl Reader<'_> {
    pub(crate) fn pool(&mut self, action: PoolAction) -> Result<Statement> {
        let is_classifier = self.eat("CLASSIFIER");
        let is_optional =
            self.eat(if action == PoolAction::Create { "IF NOT EXISTS" } else { "IF EXISTS" });
        let name = self.name()?;
        if name.text.contains('/') {
            return Err(Error::new(
                "the name of a pool or a classifier cannot have a /",
                name.span,
            ));
        }
        let (set, reset) = match action {
            PoolAction::Create => (self.final_options()?, Vec::new()),
            PoolAction::Alter => self.changed_options("SET or RESET", |_| Ok(false))?,
            PoolAction::Drop => Default::default(),
        };
        Ok(Statement::Pool(PoolStatement { action, is_classifier, is_optional, name, set, reset }))
    }
}
