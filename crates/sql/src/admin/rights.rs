use sqlparser::ast::Ident;

use crate::reader::{Reader, bare_word};
use crate::{Name, Result, Statement};

/// `GRANT permission, ... ON path, ... TO role, ... [WITH GRANT OPTION]`, or its `REVOKE`.
#[derive(Debug, Clone)]
pub struct Grant {
    /// Whether it takes the permissions away.
    pub revokes: bool,
    /// `WITH GRANT OPTION`, or in a `REVOKE`, `GRANT OPTION FOR`.
    pub grant_option: bool,
    /// Each as its keywords with a space between them, or as its quoted name.
    pub permissions: Vec<Ident>,
    /// The whole database, `/`, has an empty text.
    pub paths: Vec<Name>,
    /// Users and groups.
    pub roles: Vec<Ident>,
}

impl Reader<'_> {
    pub(crate) fn grant(&mut self, revokes: bool) -> Result<Statement> {
        let mut grant_option = revokes && self.eat("GRANT OPTION FOR");
        let permissions = self.several(Self::permission)?;
        self.expect("ON")?;
        let paths = self.several(Self::granted_path)?;
        self.expect(if revokes { "FROM" } else { "TO" })?;
        let roles = self.roles()?;
        grant_option |= !revokes && self.eat("WITH GRANT OPTION");
        Ok(Statement::Grant(Grant { revokes, grant_option, permissions, paths, roles }))
    }

    fn permission(&mut self) -> Result<Ident> {
        let start = self.span();
        let mut words: Vec<_> = self.quoted_text().into_iter().collect();
        while let Some(word) = bare_word(self.peek(0)).filter(|_| !self.at("ON")) {
            words.push(word.to_owned());
            self.parser.advance_token();
        }
        if words.is_empty() {
            return Err(self.expected("a permission"));
        }
        Ok(Ident::with_span(self.span_from(start), words.join(" ")))
    }

    fn granted_path(&mut self) -> Result<Name> {
        let Ident { value, span, .. } = self.identifier("a path, or `/` for the whole database")?;
        match value.strip_suffix('/').unwrap_or(&value) {
            "" if value == "/" => Ok(Name { text: String::new(), span }),
            path => Name::new(path, span),
        }
    }
}
