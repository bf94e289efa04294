//! `GRANT`, `REVOKE` and `.sys/permissions`.

use datafusion::arrow::array::RecordBatch;
use freshetdb_sql::Name;
use freshetdb_sql::admin::Grant;
use freshetdb_store::Commit;

use super::check::{everything, is_directory, owner};
use super::roles::existing_role;
use super::{Access, Directory, ROOT, Rights, Space};
use crate::engine::Engine;
use crate::sys::Columns;
use crate::{Error, Result, Session};

/// The caller holds the DDL lock.
pub(crate) async fn grant(session: &Session, grant: &Grant) -> Result<()> {
    let access = session.access()?;
    let (mut rights, mut names_connect) = (Rights::NONE, false);
    for permission in &grant.permissions {
        let unknown = || {
            Error::sql(
                format!(
                    "{} is not a permission; the usual ones are SELECT, INSERT, USE and FULL",
                    permission.value
                ),
                permission.span,
            )
        };
        let named = Rights::named(&permission.value).ok_or_else(unknown)?;
        (rights, names_connect) = (rights | named, names_connect || named == Rights::CONNECT);
    }
    let changed = match (grant.revokes, grant.grant_option) {
        (true, true) => Rights::GRANT,
        (false, true) => rights | Rights::GRANT,
        (_, false) => rights,
    };

    let (mut directory, mut notices) = (Directory::clone(&access.directory), Vec::new());
    for path in &grant.paths {
        let spaces = spaces(&access, path, rights | Rights::GRANT, &mut notices)?;
        let roles = grant
            .roles
            .iter()
            .map(|role| existing_role(&directory, role))
            .collect::<Result<Vec<_>>>()?;
        for space in spaces {
            let grants = directory
                .grants
                .entry(space)
                .or_default()
                .entry(path.text.to_lowercase())
                .or_default();
            for role in &roles {
                let held = grants.entry(role.clone()).or_default();
                *held = if grant.revokes {
                    held.without(changed)
                } else {
                    *held | changed.without(Rights::CONNECT)
                };
            }
        }
        // Everyone has it to begin with, so only a statement that names it takes it away.
        if names_connect && changed != Rights::GRANT {
            access.require_administrator("grant or revoke CONNECT")?;
            if !path.text.is_empty() {
                return Err(Error::sql("CONNECT is a right on the whole database, `/`", path.span));
            }
            directory.barred.retain(|role| !roles.contains(role));
            directory.barred.extend(roles.into_iter().filter(|_| grant.revokes));
        }
    }
    let mut commit = Commit::default();
    directory.put(&mut commit)?;
    session.engine.store.commit(commit).await?;
    notices.iter().for_each(|notice| session.reporter.notice(notice));
    Ok(())
}

/// The things at `path` on which the user holds `rights`. A path that names nothing is a directory.
fn spaces(
    access: &Access,
    path: &Name,
    rights: Rights,
    notices: &mut Vec<String>,
) -> Result<Vec<Space>> {
    let exists = |space: &Space| owner(access.engine, *space, &path.text).is_some();
    let mut spaces: Vec<_> =
        [Space::Object, Space::Query, Space::Pool].into_iter().filter(exists).collect();
    let is_directory = is_directory(access.engine, &access.directory, &path.text)?;
    if spaces.is_empty() && !is_directory {
        notices.push(format!("nothing is called `{path}`, so it is taken for a directory"));
    }
    spaces.extend((spaces.is_empty() || is_directory).then_some(Space::Directory));
    let first = spaces[0];
    spaces.retain(|space| access.holds(*space, &path.text, rights));
    if spaces.is_empty() {
        access.require(first, &path.text, rights)?;
    }
    Ok(spaces)
}

/// Adds to `commit` the end of the grants on something that it drops, so that they do not pass to
/// the next thing of that name. The caller holds the DDL lock.
pub(crate) fn forget(engine: &Engine, space: Space, path: &str, commit: &mut Commit) -> Result<()> {
    forget_all(engine, &[space], path, commit)
}

/// [`forget`] for things of several kinds that share a name.
pub(crate) fn forget_all(
    engine: &Engine,
    spaces: &[Space],
    path: &str,
    commit: &mut Commit,
) -> Result<()> {
    let mut directory = Directory::clone(&*Directory::of(engine)?);
    let forgotten = spaces
        .iter()
        .filter_map(|space| directory.grants.get_mut(space)?.remove(&path.to_lowercase()));
    if forgotten.count() > 0 { directory.put(commit) } else { Ok(()) }
}

/// One row for each owner, and for each right that is granted, on all that the user may describe.
pub(crate) fn permissions(access: &Access) -> Result<RecordBatch> {
    let (things, directory) = (everything(access.engine)?, &access.directory);
    let directories = directory.grants.get(&Space::Directory).into_iter().flatten();
    let directories = directories.map(|(path, _)| (Space::Directory, path.clone()));
    let mut rows = Vec::new();
    for (space, path) in
        directories.chain(things).filter(|(space, path)| access.may_describe(*space, path))
    {
        rows.extend(
            owner(access.engine, space, &path).map(|owner| (path.clone(), space, owner, "OWNER")),
        );
        let grants = directory.grants.get(&space).and_then(|paths| paths.get(&path.to_lowercase()));
        for (role, rights) in grants.into_iter().flatten() {
            rows.extend(rights.keywords().map(|right| (path.clone(), space, role.clone(), right)));
        }
    }
    let users =
        directory.users.keys().filter(|user| access.is_administrator || **user == access.user);
    let connecting = users
        .filter(|user| *user != ROOT && directory.roles_of(user).is_disjoint(&directory.barred));
    rows.extend(connecting.map(|user| (String::new(), Space::Directory, user.clone(), "CONNECT")));
    rows.sort();
    Columns::of(&rows)
        .text("Path", |(path, ..)| if path.is_empty() { "/".to_owned() } else { path.clone() })
        .text("Kind", |(_, space, ..)| format!("{space:?}").to_lowercase())
        .text("Sid", |(_, _, role, _)| role.clone())
        .text("Permission", |(.., right)| (*right).to_owned())
        .finish()
}
