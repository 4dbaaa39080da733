//! Existing machine configs: files that a tool rendered, and the output of `talosctl get machineconfig`.

use std::path::{Path, PathBuf};

use ichor_spec::Environment;
use ichor_talos_config::Config;
use ichor_yaml::{Diagnostic, Findings, Node, Source, parse};

use crate::rules::{NOT_CARRIED, SOURCE};
use crate::source::{entries, tidy};

/// One machine's config, or one that serves a whole role.
#[derive(Clone)]
pub(crate) struct Existing {
    pub(crate) file: PathBuf,
    /// The address that it was read from or sent to.
    pub(crate) address: Option<String>,
    /// What its source calls the machine.
    pub(crate) label: Option<String>,
    pub(crate) config: Config,
}

impl Existing {
    /// Whether nothing in it ties it to one machine.
    pub(crate) fn is_generic(&self) -> bool {
        self.address.is_none() && self.config.hostname().is_none() && self.config.static_addresses().is_empty()
    }
}

/// The configs in a file, or in a folder and its `nodes`. Other files there are named in `skipped`.
pub(crate) fn read(path: &Path, env: &Environment, skipped: &mut Findings) -> Result<Vec<Existing>, Diagnostic> {
    let mut all = Vec::new();
    if !path.is_dir() {
        all = file(path, env)?;
    }
    for path in entries(path).into_iter().chain(entries(&path.join("nodes"))).filter(|path| path.is_file()) {
        let path = tidy(&path);
        let text = Source::read(&path).map(|source| source.text().to_owned()).unwrap_or_default();
        let is_data = path
            .extension()
            .is_some_and(|it| ["yaml", "yml", "json"].iter().any(|ending| it.eq_ignore_ascii_case(ending)));
        // A file that looks like a config and cannot be read must not be mistaken for something else.
        let found = if text.contains("machine")
            && text.contains("crt")
            && (is_data || path.extension().is_none_or(|it| it == "txt"))
        {
            file(&path, env)?
        } else {
            Vec::new()
        };
        if found.is_empty() && is_data {
            let finding =
                NOT_CARRIED.finding(format!("{} is not a whole machine config, and was skipped", path.display()));
            skipped.push(
                finding
                    .with_severity(ichor_yaml::Severity::Info)
                    .help("a patch is imported only if it has already been applied to the configs"),
            );
        }
        all.extend(found);
    }
    if all.is_empty() {
        let finding = SOURCE.finding(format!("there is no machine config in {}", path.display()));
        return Err(
            finding.help("give the files that were applied, or what `talosctl get machineconfig -o yaml` prints")
        );
    }
    Ok(all)
}

fn file(path: &Path, env: &Environment) -> Result<Vec<Existing>, Diagnostic> {
    let mut source = Source::read_sensitive(path)?;
    if source.text().starts_with('{') {
        // With `-o json`, one object follows another.
        source = Source::new(source.name(), &source.text().replace("\n}\n{", "\n}\n--- {"));
        source.mark_sensitive();
    }
    // The resource that it came in, and its documents.
    let mut groups: Vec<(Option<Node>, Vec<Node>)> = Vec::new();
    for document in ichor_sops::open(&source, env.keys())?.into_iter().filter(|it| it.as_map().is_some()) {
        let is_main = |document: &Node| document.get("machine").is_some();
        match (document.at("metadata.type").and(document.get("spec")), groups.last_mut()) {
            (Some(spec), _) => groups.push((Some(document.clone()), within(spec)?)),
            (None, Some((_, documents))) if !(is_main(&document) && documents.iter().any(is_main)) => {
                documents.push(document)
            }
            (None, _) => groups.push((None, vec![document])),
        }
    }
    let is_alone = groups.len() == 1;
    let mut found = Vec::new();
    for (resource, documents) in &groups {
        let address = |resource: &Node| resource.str_at("node").filter(|it| !it.is_empty()).map(str::to_owned);
        let is_active = |resource: &Node| resource.str_at("metadata.id") == Some("v1alpha1");
        // A node also keeps the config for its next boot.
        let is_spare = resource.as_ref().is_some_and(|own| {
            !is_active(own)
                && groups
                    .iter()
                    .filter_map(|(it, _)| it.as_ref())
                    .any(|it| is_active(it) && address(it) == address(own))
        });
        let config = Config::from_documents(documents.clone());
        if !is_spare && config.role().is_some() && config.at("machine.ca.crt").is_some_and(|it| it.as_str() != Some(""))
        {
            let stem = path.file_name().map(|name| crate::files::split_ending(&name.to_string_lossy()).0.to_owned());
            let (address, label) = (resource.as_ref().and_then(address), stem.filter(|_| is_alone));
            found.push(Existing { file: path.to_owned(), address, label, config });
        }
    }
    Ok(found)
}

/// The documents in a value that is a config: as text, or from older releases as a map.
pub(crate) fn within(value: &Node) -> Result<Vec<Node>, Diagnostic> {
    let Some(text) = value.as_str() else { return Ok(vec![value.clone()]) };
    let source = Source::embedded(value.span.as_ref(), text);
    source.mark_sensitive();
    parse(&source)
}
