//! Telling statements apart, and reading those that define nothing.

use sqlparser::tokenizer::{Token, Word};

use crate::admin::{PoolAction, RoleStatement};
use crate::duration::duration;
use crate::error::{Error, Result};
use crate::name::Name;
use crate::reader::{Reader, bare_word};
use crate::statement::{CopySource, ObjectKind, Statement};
use crate::{Options, Query};

/// Reads the rest of a statement, after its opening words.
type Rule = fn(&mut Reader) -> Result<Statement>;

/// Each statement by its opening words. The first match wins.
const STATEMENTS: &[(&str, Rule)] = &[
    ("CREATE TOPIC", |r| r.create_topic()),
    ("CREATE TABLE", |r| r.create_table(false)),
    ("CREATE OR REPLACE TABLE", |r| r.create_table(true)),
    ("CREATE WRITE STREAM", |r| r.create_write_stream()),
    ("CREATE VIEW", |r| r.create_view(false)),
    ("CREATE OR REPLACE VIEW", |r| r.create_view(true)),
    ("CREATE MATERIALIZED VIEW", |r| r.create_materialized_view(false)),
    ("CREATE OR REPLACE MATERIALIZED VIEW", |r| r.create_materialized_view(true)),
    ("CREATE STREAMING QUERY", |r| r.create_streaming_query(false)),
    ("CREATE OR REPLACE STREAMING QUERY", |r| r.create_streaming_query(true)),
    ("ALTER TOPIC", |r| r.alter_topic()),
    ("ALTER TABLE", |r| r.alter_table()),
    ("ALTER STREAMING QUERY", |r| r.alter_streaming_query()),
    ("DROP TOPIC", |r| r.drop_object(ObjectKind::Topic)),
    ("DROP TABLE", |r| r.drop_object(ObjectKind::Table)),
    ("DROP WRITE STREAM", |r| r.drop_object(ObjectKind::WriteStream)),
    ("DROP VIEW", |r| r.drop_object(ObjectKind::View)),
    ("DROP MATERIALIZED VIEW", |r| r.drop_materialized_view()),
    ("DROP STREAMING QUERY", |r| r.drop_object(ObjectKind::StreamingQuery)),
    ("CREATE RESOURCE POOL", |r| r.pool(PoolAction::Create)),
    ("ALTER RESOURCE POOL", |r| r.pool(PoolAction::Alter)),
    ("DROP RESOURCE POOL", |r| r.pool(PoolAction::Drop)),
    ("CREATE USER", |r| r.user(RoleStatement::CreateUser)),
    ("ALTER USER", |r| r.user(RoleStatement::AlterUser)),
    ("DROP USER", |r| r.drop_roles(false)),
    ("CREATE GROUP", |r| r.create_group()),
    ("ALTER GROUP", |r| r.alter_group()),
    ("DROP GROUP", |r| r.drop_roles(true)),
    ("GRANT", |r| r.grant(false)),
    ("REVOKE", |r| r.grant(true)),
    ("TRUNCATE TABLE", |r| Ok(Statement::Truncate { name: r.name()? })),
    ("TRUNCATE", |r| Ok(Statement::Truncate { name: r.name()? })),
    ("FLUSH WRITE STREAM", |r| r.flush_write_stream()),
    ("FINALIZE WRITE STREAM", |r| Ok(Statement::FinalizeWriteStream { name: r.name()? })),
    ("COMMIT WRITE STREAM", |r| r.commit_write_streams()),
    ("COPY", |r| r.copy()),
    ("WAIT", |r| r.wait_for()),
    ("EXPLAIN STREAMING QUERY", |r| r.explain_streaming_query(false)),
    ("EXPLAIN ANALYZE STREAMING QUERY", |r| r.explain_streaming_query(true)),
    ("EXPLAIN", |r| r.explain()),
    ("DESCRIBE", |r| r.describe()),
    ("DESC", |r| r.describe()),
    ("SHOW COLUMNS FROM", |r| r.describe()),
    ("SHOW COLUMNS IN", |r| r.describe()),
    ("SHOW TABLES", |_| Ok(Statement::ShowObjects(None))),
    ("SHOW TOPICS", |_| Ok(Statement::ShowObjects(Some(ObjectKind::Topic)))),
    ("SHOW VIEWS", |_| Ok(Statement::ShowObjects(Some(ObjectKind::View)))),
    ("SHOW STREAMING QUERIES", |_| Ok(Statement::ShowObjects(Some(ObjectKind::StreamingQuery)))),
    ("SHOW WRITE STREAMS", |_| Ok(Statement::ShowObjects(Some(ObjectKind::WriteStream)))),
    ("SHOW CREATE", |r| r.show_create()),
];

/// First words of SQL statements that are not in [`STATEMENTS`], or only in part.
const VERBS: &str = "ABORT ALTER ANALYZE ATTACH BEGIN CALL CLOSE COMMENT COMMIT CREATE DEALLOCATE \
    DECLARE DELETE DETACH DISCARD DO DROP END EXECUTE FETCH FINALIZE FLUSH GRANT KILL LISTEN LOAD \
    LOCK MERGE NOTIFY OPTIMIZE PRAGMA PREPARE RELEASE RENAME REPLACE REVOKE ROLLBACK SAVEPOINT \
    START TRUNCATE UNLOAD UPDATE UPSERT USE VACUUM";

/// Words after `CREATE`, `ALTER` or `DROP` that need the next word to name a kind of object.
const QUALIFIERS: &str =
    "EXTERNAL MATERIALIZED OR REPLACE RESOURCE STREAMING TEMP TEMPORARY UNBOUNDED UNIQUE WRITE";

fn is_among(word: &str, words: &str) -> bool {
    words.split(' ').any(|candidate| candidate == word)
}

impl Reader<'_> {
    pub(crate) fn statement(&mut self) -> Result<Statement> {
        if let Some((_, rule)) = STATEMENTS.iter().find(|(opening, _)| self.eat(opening)) {
            return rule(self);
        }
        if self.at_insert() {
            return self.insert().map(Statement::Insert);
        }
        if self.at("UPDATE") || self.at("DELETE") || self.at("MERGE") {
            return self.change().map(Statement::Change);
        }
        if self.at_query() {
            return self.query().map(Statement::Query);
        }
        if self.at("SET") || self.at("RESET") || self.at("SHOW") {
            return self.other_statement();
        }
        if self.at_variable() || self.at("PRAGMA") {
            return self.session_statement().map(Statement::Session);
        }
        Err(self.unknown_statement("", "a statement"))
    }

    /// Names the statement that is next as not supported, or else says what was `wanted`.
    fn unknown_statement(&mut self, prefix: &str, wanted: &str) -> Error {
        let start = self.span();
        let next_word = |reader: &Self| bare_word(reader.peek(0)).map(str::to_uppercase);
        let Some(mut phrase) = next_word(self).filter(|verb| is_among(verb, VERBS)) else {
            return self.expected(wanted);
        };
        self.parser.advance_token();
        let mut needs_more = is_among(&phrase, "CREATE ALTER DROP");
        while needs_more && let Some(word) = next_word(self) {
            self.parser.advance_token();
            needs_more = is_among(&word, QUALIFIERS);
            phrase.push(' ');
            phrase.push_str(&word);
        }
        if needs_more {
            return self.expected("TOPIC, TABLE, VIEW, STREAMING QUERY or WRITE STREAM");
        }
        Error::unsupported(&format!("{prefix}{phrase}"), self.span_from(start))
    }

    fn copy(&mut self) -> Result<Statement> {
        if *self.peek(0) == Token::LParen {
            let query = self.bracketed_query()?;
            self.expect("TO")?;
            return self.copy_to(query);
        }
        let target = self.name()?;
        if self.eat("TO") {
            return self.copy_to(Query::all_of(&target)?);
        }
        if *self.peek(0) == Token::LParen {
            return Err(Error::unsupported("a column list in COPY", self.span()));
        }
        self.expect("FROM")?;
        let source = match self.eat("STDIN") {
            true => CopySource::Stdin,
            false => CopySource::Path(self.path("a path in quotes, or STDIN")?),
        };
        Ok(Statement::CopyFrom { target, source, options: self.copy_options()? })
    }

    fn copy_to(&mut self, query: Query) -> Result<Statement> {
        self.refuse("COPY ... TO ", &["STDOUT"])?;
        let path = self.path("a path in quotes")?;
        Ok(Statement::CopyTo { query, path, options: self.copy_options()? })
    }

    fn path(&mut self, wanted: &str) -> Result<String> {
        let (Token::SingleQuotedString(path)
        | Token::Word(Word { value: path, quote_style: Some(_), .. })) = self.peek(0).clone()
        else {
            return Err(self.expected(wanted));
        };
        self.parser.advance_token();
        Ok(path)
    }

    fn copy_options(&mut self) -> Result<Options> {
        if *self.peek(0) == Token::LParen { self.options() } else { self.final_options() }
    }

    fn wait_for(&mut self) -> Result<Statement> {
        self.expect("FOR STREAMING QUERY")?;
        let name = self.name()?;
        let timeout = if self.eat("TIMEOUT") { Some(duration(&self.expr()?)?) } else { None };
        Ok(Statement::WaitFor { name, timeout })
    }

    fn explain(&mut self) -> Result<Statement> {
        let (analyze, verbose) = (self.eat("ANALYZE"), self.eat("VERBOSE"));
        self.refuse("EXPLAIN ", &["FORMAT", "INSERT", "COPY"])?;
        if !self.at_query() {
            return Err(self.unknown_statement("EXPLAIN ", "a query, or STREAMING QUERY"));
        }
        Ok(Statement::Explain { analyze, verbose, query: self.query()? })
    }

    fn explain_streaming_query(&mut self, analyze: bool) -> Result<Statement> {
        Ok(Statement::ExplainStreamingQuery { name: self.name()?, analyze })
    }

    fn describe(&mut self) -> Result<Statement> {
        self.refuse("DESCRIBE ", &["SELECT", "WITH"])?;
        let start = self.span();
        let path = self.dotted("a name")?;
        Ok(Statement::Describe { name: Name::new(&path, self.span_from(start))? })
    }

    fn show_create(&mut self) -> Result<Statement> {
        let kinds = ["TOPIC", "VIEW", "MATERIALIZED VIEW", "STREAMING QUERY", "TABLE"];
        if !kinds.iter().any(|kind| self.eat(kind)) {
            return Err(self.expected("TOPIC, VIEW, MATERIALIZED VIEW, STREAMING QUERY or TABLE"));
        }
        Ok(Statement::ShowCreate { name: self.name()? })
    }
}
