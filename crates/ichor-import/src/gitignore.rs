//! Which of the old project's files git ignores. Those files are assumed to be secret.

use std::path::Path;

use ichor_yaml::Source;
use ignore::gitignore::GitignoreBuilder;

use crate::work::Work;

impl Work<'_> {
    /// Whether the project keeps this file out of git.
    pub(crate) fn is_ignored(&self, path: &Path) -> bool {
        let whole = |folder: &Path| Path::new(".").join(folder).canonicalize().ok();
        let file = path.parent().and_then(whole).zip(path.file_name()).map(|(folder, name)| folder.join(name));
        let Some((file, project)) = file.zip(whole(&self.dir)) else { return false };
        // A project that is ignored whole says nothing about which of its files are secret.
        file.ancestors().take_while(|it| !project.starts_with(it)).any(is_excluded)
    }
}

/// By the nearest `.gitignore` of its repository that has a line about it.
fn is_excluded(path: &Path) -> bool {
    for folder in path.ancestors().skip(1) {
        let name = path.strip_prefix(folder).unwrap_or(path).to_string_lossy();
        let list = Source::read(&folder.join(".gitignore")).ok();
        match list.and_then(|list| verdict(list.text(), &name, path.is_dir())) {
            Some(is_excluded) => return is_excluded,
            None if folder.join(".git").exists() => break,
            None => {}
        }
    }
    false
}

/// What the last line that matches `path` says.
fn verdict(list: &str, path: &str, is_folder: bool) -> Option<bool> {
    let mut lines = GitignoreBuilder::new("");
    for line in list.lines() {
        // Like git, treat a malformed line as matching nothing.
        lines.add_line(None, line).ok();
    }
    let lines = lines.build().ok()?;
    let matched = lines.matched(path, is_folder);
    (!matched.is_none()).then(|| matched.is_ignore())
}

#[cfg(test)]
mod tests {
    use super::verdict;

    #[test]
    fn lines_match_as_in_git() {
        for (list, path, expected) in [
            ("talenv.yaml", "a/talenv.yaml", Some(true)),
            ("/talenv.yaml", "a/talenv.yaml", None),
            ("talenv*\n\n# talenv.yaml", "talenv.yaml", Some(true)),
            ("a/*.yaml", "a/b/c.yaml", None),
            ("a/**/*.y?ml", "a/b/c.yaml", Some(true)),
            ("**/key-[0-9].yaml", "key-1.yaml", Some(true)),
            ("a/**", "a/b/c", Some(true)),
            ("*.yaml\n!*.sops.yaml", "a.sops.yaml", Some(false)),
            ("private/", "private", None),
            ("private/", "a/private/", Some(true)),
        ] {
            assert_eq!(verdict(list, path.trim_end_matches('/'), path.ends_with('/')), expected, "{list} {path}");
        }
    }
}
