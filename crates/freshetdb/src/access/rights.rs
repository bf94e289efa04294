//! Rights, and YDB's names for them.

use std::fmt;
use std::ops::BitOr;

use serde::{Deserialize, Serialize};

/// A set of rights. The bits are stored.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Rights(u16);

/// Each right's keywords and quoted name, by its bit.
const SINGLE: [(&str, &str); 13] = [
    ("CONNECT", "ydb.database.connect"),
    ("CREATE", "ydb.database.create"),
    ("DROP", "ydb.database.drop"),
    ("SELECT ROW", "ydb.granular.select_row"),
    ("UPDATE ROW", "ydb.granular.update_row"),
    ("ERASE ROW", "ydb.granular.erase_row"),
    ("CREATE DIRECTORY", "ydb.granular.create_directory"),
    ("CREATE TABLE", "ydb.granular.create_table"),
    ("CREATE QUEUE", "ydb.granular.create_queue"),
    ("DESCRIBE SCHEMA", "ydb.granular.describe_schema"),
    ("ALTER SCHEMA", "ydb.granular.alter_schema"),
    ("REMOVE SCHEMA", "ydb.granular.remove_schema"),
    ("GRANT", "ydb.access.grant"),
];

impl Rights {
    pub(crate) const NONE: Self = Self(0);
    pub(crate) const CONNECT: Self = Self(1);
    const MANAGE: Self = Self(0b110);
    pub(crate) const SELECT_ROW: Self = Self(1 << 3);
    pub(crate) const UPDATE_ROW: Self = Self(1 << 4);
    pub(crate) const ERASE_ROW: Self = Self(1 << 5);
    pub(crate) const CREATE_DIRECTORY: Self = Self(1 << 6);
    pub(crate) const CREATE_TABLE: Self = Self(1 << 7);
    pub(crate) const CREATE_QUEUE: Self = Self(1 << 8);
    pub(crate) const DESCRIBE: Self = Self(1 << 9);
    pub(crate) const ALTER: Self = Self(1 << 10);
    pub(crate) const REMOVE: Self = Self(1 << 11);
    pub(crate) const GRANT: Self = Self(1 << 12);
    pub(crate) const ALL: Self = Self((1 << SINGLE.len()) - 1);

    /// The rights with these keywords or this quoted name, in any case.
    pub(super) fn named(name: &str) -> Option<Self> {
        let (write, used) = (Self::UPDATE_ROW | Self::ERASE_ROW, Self::ALL.without(Self::MANAGE));
        let sets = [
            (("LIST", "ydb.generic.list"), Self::DESCRIBE),
            (("SELECT TABLES", "ydb.tables.read"), Self::SELECT_ROW),
            (("MODIFY TABLES", "ydb.tables.modify"), write),
            (("SELECT", "ydb.generic.read"), Self::SELECT_ROW | Self::DESCRIBE),
            (("INSERT", "ydb.generic.write"), write),
            (("USE LEGACY", "ydb.generic.use_legacy"), used.without(Self::CONNECT)),
            (("USE", "ydb.generic.use"), used),
            (("MANAGE", "ydb.generic.manage"), Self::MANAGE),
            (("FULL LEGACY", "ydb.generic.full_legacy"), Self::ALL.without(Self::CONNECT)),
            (("FULL", "ydb.generic.full"), Self::ALL),
            (("ALL", "ALL PRIVILEGES"), Self::ALL),
        ];
        let mut all = (0..).zip(SINGLE).map(|(bit, names)| (names, Self(1 << bit))).chain(sets);
        all.find(|((one, other), _)| {
            one.eq_ignore_ascii_case(name) || other.eq_ignore_ascii_case(name)
        })
        .map(|(_, rights)| rights)
    }

    pub(super) fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    /// The keywords of each right in the set.
    pub(super) fn keywords(self) -> impl Iterator<Item = &'static str> {
        (0..)
            .zip(SINGLE)
            .filter(move |(bit, _)| self.0 & 1 << bit != 0)
            .map(|(_, (keywords, _))| keywords)
    }
}

impl BitOr for Rights {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl fmt::Display for Rights {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.keywords().collect::<Vec<_>>().join(", "))
    }
}
