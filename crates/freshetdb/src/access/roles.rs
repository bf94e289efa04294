//! The DDL of users and groups, and logging in.

use freshetdb_sql::admin::{Login, Password, RoleStatement};
use freshetdb_sql::sqlparser::ast::Ident;
use freshetdb_store::Commit;

use super::check::{everything, owner};
use super::directory::User;
use super::{Access, Directory, ROOT, password};
use crate::engine::Engine;
use crate::{Error, Result};

/// Returns the statement's tag. The caller holds the DDL lock.
pub(crate) async fn change_roles(
    engine: &Engine,
    statement: &RoleStatement,
) -> Result<&'static str> {
    let mut directory = Directory::clone(&*Directory::of(engine)?);
    let tag = match statement {
        RoleStatement::CreateUser(name, login) => {
            let name = free_name(&directory, name)?;
            set_login(directory.users.entry(name).or_default(), login)?;
            "CREATE USER"
        }
        RoleStatement::AlterUser(user, login) => {
            let name = user.value.to_lowercase();
            if name != ROOT && !directory.users.contains_key(&name) {
                return Err(missing("user", user));
            }
            if name == ROOT && login.is_allowed == Some(false)
                || login.password.is_none() && login.is_allowed.is_none()
            {
                return Err(Error::sql(
                    "ALTER USER needs PASSWORD, LOGIN or, for any user but root, NOLOGIN",
                    user.span,
                ));
            }
            set_login(directory.users.entry(name).or_default(), login)?;
            "ALTER USER"
        }
        RoleStatement::CreateGroup(name, members) => {
            directory.groups.insert(free_name(&directory, name)?, Default::default());
            change_members(&mut directory, name, members, true)?;
            "CREATE GROUP"
        }
        RoleStatement::AddMembers(group, members) | RoleStatement::DropMembers(group, members) => {
            change_members(
                &mut directory,
                group,
                members,
                matches!(statement, RoleStatement::AddMembers(..)),
            )?;
            "ALTER GROUP"
        }
        RoleStatement::Drop { groups, if_exists, names } => {
            for role in names {
                let name = role.value.to_lowercase();
                check_unused(engine, role)?;
                let existed = if *groups {
                    directory.groups.remove(&name).is_some()
                } else {
                    directory.users.remove(&name).is_some()
                };
                if existed {
                    directory.barred.remove(&name);
                    directory.groups.values_mut().for_each(|members| drop(members.take(&name)));
                    directory
                        .grants
                        .values_mut()
                        .flat_map(|paths| paths.values_mut())
                        .for_each(|roles| drop(roles.remove_entry(&name)));
                } else if !if_exists {
                    return Err(missing(if *groups { "group" } else { "user" }, role));
                }
            }
            if *groups { "DROP GROUP" } else { "DROP USER" }
        }
    };
    let mut commit = Commit::default();
    directory.put(&mut commit)?;
    engine.store.commit(commit).await?;
    Ok(tag)
}

fn missing(kind: &str, name: &Ident) -> Error {
    Error::NotFound { kind: kind.to_owned(), name: name.value.clone(), span: Some(name.span) }
}

pub(super) fn existing_role(directory: &Directory, role: &Ident) -> Result<String> {
    Some(role.value.to_lowercase())
        .filter(|name| directory.has_role(name))
        .ok_or_else(|| missing("user or group", role))
}

fn free_name(directory: &Directory, role: &Ident) -> Result<String> {
    let name = role.value.to_lowercase();
    if name.is_empty()
        || !name.chars().all(|letter| letter.is_ascii_alphanumeric() || "_-.".contains(letter))
    {
        let message = "a name has letters, digits, _, - and . only; one with @ is an outside identity, which needs no CREATE USER";
        return Err(Error::sql(message, role.span));
    }
    if directory.has_role(&name) {
        return Err(Error::AlreadyExists { kind: "user or group".to_owned(), name });
    }
    Ok(name)
}

fn set_login(user: &mut User, login: &Login) -> Result<()> {
    if let Some(Password(text)) = &login.password {
        user.verifier =
            text.as_deref().filter(|text| !text.is_empty()).map(password::verifier).transpose()?;
    }
    user.no_login = login.is_allowed.map_or(user.no_login, |is_allowed| !is_allowed);
    Ok(())
}

fn change_members(
    directory: &mut Directory,
    group: &Ident,
    members: &[Ident],
    adds: bool,
) -> Result<()> {
    let name = group.value.to_lowercase();
    for member in members {
        let role = existing_role(directory, member)?;
        if adds && directory.roles_of(&name).contains(&role) {
            return Err(Error::sql(
                format!("group `{name}` would be a member of itself"),
                member.span,
            ));
        }
        let members = directory.groups.get_mut(&name).ok_or_else(|| missing("group", group))?;
        if adds {
            members.insert(role)
        } else {
            members.remove(&role)
        };
    }
    Ok(())
}

/// What names a role would otherwise pass to the next role of that name.
fn check_unused(engine: &Engine, role: &Ident) -> Result<()> {
    let name = role.value.to_lowercase();
    let owned = everything(engine)?
        .into_iter()
        .find(|(space, path)| owner(engine, *space, path).as_ref() == Some(&name));
    let runs = engine
        .queries
        .all()
        .into_iter()
        .map(|query| query.record())
        .find(|query| query.author() == name);
    let classified = engine
        .pools
        .classifiers()
        .into_iter()
        .find(|classifier| classifier.member.as_ref() == Some(&name));
    let reason = match (owned, runs, classified) {
        _ if name == ROOT => "the first administrator".to_owned(),
        (Some((_, path)), ..) => format!("the owner of `{path}`"),
        (_, Some(query), _) => format!("the user that streaming query `{}` runs as", query.name),
        (.., Some(classifier)) => format!("named by classifier `{}`", classifier.name),
        _ => return Ok(()),
    };
    Err(Error::sql(format!("`{name}` cannot be dropped, as it is {reason}"), role.span))
}

/// The name under which `user` may start a session. With a password, all refusals look alike.
pub(crate) fn log_in(engine: &Engine, user: &str, password: Option<&str>) -> Result<String> {
    let (name, directory) = (user.to_lowercase(), Directory::of(engine)?);
    let stored = directory.users.get(&name).cloned().unwrap_or_default();
    let is_proven =
        password.is_none_or(|password| password::matches(stored.verifier.as_deref(), password));
    if !is_proven || stored.no_login || !directory.has_user(&name) {
        return Err(Error::Login { user: user.to_owned() });
    }
    Ok(Access::connected(engine, &name)?.user)
}
