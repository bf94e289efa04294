use std::fmt;

use sqlparser::ast::Ident;
use sqlparser::tokenizer::{Token, Word};

use crate::reader::Reader;
use crate::{Error, Result, Statement};

/// A statement about users or groups.
#[derive(Debug, Clone)]
pub enum RoleStatement {
    /// `CREATE USER name [PASSWORD ...] [LOGIN | NOLOGIN]`
    CreateUser(Ident, Login),
    /// `ALTER USER name [WITH] [PASSWORD ...] [LOGIN | NOLOGIN]`
    AlterUser(Ident, Login),
    /// `CREATE GROUP name [WITH USER member, ...]`
    CreateGroup(Ident, Vec<Ident>),
    /// `ALTER GROUP name ADD USER member, ...`
    AddMembers(Ident, Vec<Ident>),
    /// `ALTER GROUP name DROP USER member, ...`
    DropMembers(Ident, Vec<Ident>),
    /// `DROP {USER | GROUP} [IF EXISTS] name, ...`
    Drop {
        /// Whether they must be groups.
        groups: bool,
        /// Whether a missing one is passed over.
        if_exists: bool,
        /// The users or groups.
        names: Vec<Ident>,
    },
}

/// What a statement says of how a user logs in.
#[derive(Debug, Clone, Default)]
pub struct Login {
    /// `PASSWORD`
    pub password: Option<Password>,
    /// `LOGIN` or `NOLOGIN`
    pub is_allowed: Option<bool>,
}

/// The text of a password, or `None` for `NULL`. Its `Debug` does not show it.
#[derive(Clone)]
pub struct Password(pub Option<String>);

impl fmt::Debug for Password {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Password")
    }
}

impl Reader<'_> {
    pub(crate) fn user(&mut self, build: fn(Ident, Login) -> RoleStatement) -> Result<Statement> {
        let (name, mut login) = (self.identifier("a user's name")?, Login::default());
        self.refuse("ALTER USER ... ", &["RENAME"])?;
        self.eat("WITH");
        while !matches!(self.peek(0), Token::EOF | Token::SemiColon) {
            if login.password.is_none() && self.eat("PASSWORD") {
                let password = if self.eat("NULL") {
                    None
                } else {
                    Some(self.quoted_text().ok_or_else(|| self.bad_login())?)
                };
                login.password = Some(Password(password));
            } else if login.is_allowed.is_none() && (self.at("LOGIN") || self.at("NOLOGIN")) {
                login.is_allowed = Some(!self.eat("NOLOGIN") && self.eat("LOGIN"));
            } else {
                return Err(self.bad_login());
            }
        }
        Ok(Statement::Role(build(name, login)))
    }

    /// Does not quote what it found, which may be a password.
    fn bad_login(&self) -> Error {
        Error::new(
            "expected PASSWORD 'text', PASSWORD NULL, LOGIN or NOLOGIN, each at most once",
            self.span(),
        )
    }

    /// Consumes text in either quote, if that is next.
    pub(super) fn quoted_text(&mut self) -> Option<String> {
        let (Token::SingleQuotedString(text)
        | Token::DoubleQuotedString(text)
        | Token::Word(Word { value: text, quote_style: Some('"'), .. })) = self.peek(0).clone()
        else {
            return None;
        };
        self.parser.advance_token();
        Some(text)
    }

    pub(crate) fn create_group(&mut self) -> Result<Statement> {
        let name = self.identifier("a group's name")?;
        let members = if self.eat("WITH USER") { self.roles()? } else { Vec::new() };
        Ok(Statement::Role(RoleStatement::CreateGroup(name, members)))
    }

    pub(crate) fn alter_group(&mut self) -> Result<Statement> {
        let name = self.identifier("a group's name")?;
        self.refuse("ALTER GROUP ... ", &["RENAME"])?;
        let build = match () {
            () if self.eat("ADD USER") => RoleStatement::AddMembers,
            () if self.eat("DROP USER") => RoleStatement::DropMembers,
            () => return Err(self.expected("ADD USER or DROP USER")),
        };
        Ok(Statement::Role(build(name, self.roles()?)))
    }

    pub(crate) fn drop_roles(&mut self, groups: bool) -> Result<Statement> {
        let if_exists = self.eat("IF EXISTS");
        Ok(Statement::Role(RoleStatement::Drop { groups, if_exists, names: self.roles()? }))
    }

    pub(super) fn roles(&mut self) -> Result<Vec<Ident>> {
        self.several(|reader| reader.identifier("a user or a group"))
    }

    /// One item or more, with commas between them.
    pub(crate) fn several<T>(&mut self, item: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.parser.consume_token(&Token::Comma) {
            items.push(item(self)?);
        }
        Ok(items)
    }
}
