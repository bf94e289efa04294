//! From what the user wrote to a list of files.

use std::path::{Path, PathBuf};

use glob::MatchOptions;

use crate::{Error, Result};

/// The file called `pattern` or, if there is none, the files that it matches as a glob, sorted.
///
/// As in a shell, a wildcard does not match a leading dot. Directories that match are left out.
pub fn expand_paths(pattern: &str) -> Result<Vec<PathBuf>> {
    let path = Path::new(pattern);
    let missing = match path.metadata() {
        Ok(metadata) if metadata.is_dir() => {
            let example = path.join("*");
            let cause = format!(
                "it is a directory; name a file, or a pattern such as '{}'",
                example.display()
            );
            return Err(Error::file(pattern, cause));
        }
        Ok(_) => return Ok(vec![path.to_owned()]),
        Err(missing) => missing,
    };
    if !pattern.contains(['*', '?', '[']) {
        return Err(Error::io(pattern, missing));
    }
    let options = MatchOptions { require_literal_leading_dot: true, ..MatchOptions::new() };
    let matches = glob::glob_with(pattern, options).map_err(|error| {
        Error::file(pattern, format!("no such file, and not a valid pattern: {}", error.msg))
    })?;
    let mut paths =
        matches.collect::<Result<Vec<_>, _>>().map_err(|error| Error::file(pattern, error))?;
    paths.retain(|path| !path.is_dir());
    paths.sort();
    if paths.is_empty() {
        return Err(Error::file(pattern, "no file matches"));
    }
    Ok(paths)
}
