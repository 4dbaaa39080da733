//! Findings about fields and kinds that a release of Talos does not have.

use std::fmt;

use ichor_yaml::{Diagnostic, Findings, Node, closest};

use super::{Field, NEWEST_KNOWN, Secrecy, Shape, Type, kinds, main, of_document};
use crate::config::Config;
use crate::patch::rules::{FIELD_UNKNOWN, KIND_UNKNOWN, NEWER_THAN_KNOWN};
use crate::version::Minor;

/// The path to a value. It is formatted only when a finding prints it.
#[derive(Clone, Copy)]
pub(crate) enum Path<'a> {
    /// A document's kind; empty for the main document.
    Root(&'a str),
    Key(&'a Path<'a>, &'a str),
    Index(&'a Path<'a>, usize),
}

impl<'a> Path<'a> {
    pub(crate) fn of_document(document: &'a Node) -> Self {
        Self::Root(document.str_at("kind").unwrap_or_default())
    }

    /// The path, or words for the main document, whose path is empty.
    pub(crate) fn described(&self) -> String {
        match self {
            Self::Root("") => "the main document".to_owned(),
            _ => format!("`{self}`"),
        }
    }
}

impl fmt::Display for Path<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Root(name) | Self::Key(Self::Root(""), name) => write!(f, "{}", name.escape_debug()),
            Self::Key(parent, key) => write!(f, "{parent}.{}", key.escape_debug()),
            Self::Index(parent, index) => write!(f, "{parent}[{index}]"),
        }
    }
}

impl Config {
    /// Reports each kind and field that this release of Talos does not have.
    pub fn check_fields(&self, talos: Minor, found: &mut Findings) {
        for document in &self.documents {
            match of_document(document).filter(|fields| fields.is_in(talos)) {
                Some(fields) => check_section(fields, document, &Path::of_document(document), talos, found),
                None => found.push(unknown_kind(document, talos)),
            }
        }
    }
}

fn check_section(section: &Field, node: &Node, path: &Path, talos: Minor, found: &mut Findings) {
    for (key, value) in node.entries() {
        let name = key.spelling();
        let Some(field) = section.child(name).filter(|field| field.is_in(talos)) else {
            found.push(unknown_field(section, key, value, path, talos));
            continue;
        };
        let path = Path::Key(path, name);
        match field.shape {
            _ if field.value_type() != Type::Section => {}
            Shape::One => check_section(field, value, &path, talos, found),
            Shape::List => {
                for (index, item) in value.as_list().unwrap_or_default().iter().enumerate() {
                    check_section(field, item, &Path::Index(&path, index), talos, found);
                }
            }
            Shape::Map => {
                for (key, item) in value.as_map().into_iter().flat_map(|map| map.iter()) {
                    check_section(field, item, &Path::Key(&path, key), talos, found);
                }
            }
        }
    }
}

/// The finding for a key that `section`, at `path`, does not have in this release.
pub(crate) fn unknown_field(section: &Field, key: &Node, value: &Node, path: &Path, talos: Minor) -> Diagnostic {
    let name = &shown_key(section, key);
    let whole = Path::Key(path, name).to_string();
    let place = key.span.clone().or_else(|| value.span.clone());
    if let Some(field) = section.child(name) {
        return FIELD_UNKNOWN
            .finding(format!("Talos {talos} has no `{whole}`: it was added in {}", field.since))
            .at(place, format!("added in {}", field.since))
            .help(format!("remove it, or run Talos {} or newer", field.since))
            .field(whole);
    }
    let advice = advice(section, name, path, talos);
    if talos > NEWEST_KNOWN {
        return passed_through(&whole, talos, advice).at(place, "not checked").field(whole);
    }
    let names = || section.children.iter().filter(|field| field.is_in(talos)).map(|field| field.name);
    FIELD_UNKNOWN
        .finding(format!("{} has no field `{}`", path.described(), name.escape_debug()))
        .at(place, "unknown field")
        .help(advice.unwrap_or_else(|| match names().collect::<Vec<_>>().join(", ") {
            list if list.is_empty() => "remove it: this section takes no fields".to_owned(),
            list => format!("remove it, or use one of: {list}"),
        }))
        .field(whole)
}

/// Inside `{...}`, a missing colon or a stray comma turns a password into a key without a value.
fn shown_key(section: &Field, key: &Node) -> String {
    let name = key.spelling();
    let has_secrets = section.children.iter().any(|field| field.secrecy != Secrecy::Public);
    let fields = || section.children.iter().map(|field| field.name);
    let has_colon =
        key.span.as_ref().is_none_or(|span| span.source().text()[span.range().end..].trim_start().starts_with(':'));
    if has_colon || !has_secrets || closest(name, fields()).is_some() {
        return name.to_owned();
    }
    key.span.iter().for_each(|span| span.source().mark_sensitive());
    let field = fields().filter(|field| name.starts_with(field)).max_by_key(|field| field.len());
    field.map_or_else(|| ichor_yaml::REDACTED.to_owned(), |field| format!("{field}..."))
}

fn advice(section: &Field, name: &str, path: &Path, talos: Minor) -> Option<String> {
    if name == "$patch" {
        return Some(
            "`$patch: delete` is the only directive; to replace a value, delete it in an earlier patch".into(),
        );
    }
    if name == "apiVersion" && matches!(path, Path::Root("")) {
        return Some("add the document's `kind`; the main document has neither `kind` nor `apiVersion`".into());
    }
    let near = closest(name, section.children.iter().map(|field| field.name));
    let mut homes = Vec::new();
    let root = root_of(path);
    if let Some(document) = kinds().iter().find(|kind| kind.name == root).or(root.is_empty().then(main)) {
        find_homes(document, name, &Path::Root(root), talos, &mut homes);
    }
    // The most likely section is the one whose path has the most in common with where the field was written.
    let here = path.to_string();
    let shared = |home: &String| home.split('.').zip(here.split(['.', '['])).take_while(|(a, b)| a == b).count();
    homes.sort_by_key(|home| (std::cmp::Reverse(shared(home)), home.matches('.').count()));
    homes.truncate(3);
    let belongs = (!homes.is_empty()).then(|| format!("`{name}` belongs under {}", homes.join(" or ")));
    match (near, belongs) {
        (Some(near), Some(belongs)) => Some(format!("did you mean `{near}`? If not, {belongs}")),
        (Some(near), None) => Some(format!("did you mean `{near}`?")),
        (None, belongs) => belongs,
    }
}

fn root_of<'a>(path: &Path<'a>) -> &'a str {
    match path {
        Path::Root(kind) => kind,
        Path::Key(parent, _) | Path::Index(parent, _) => root_of(parent),
    }
}

/// Collects the sections that have a field called `name`.
fn find_homes(section: &Field, name: &str, path: &Path, talos: Minor, homes: &mut Vec<String>) {
    for field in section.children.iter().filter(|field| field.is_in(talos)) {
        if field.name == name {
            homes.push(if matches!(path, Path::Root(_)) { "the top of the document".into() } else { path.to_string() });
        }
        find_homes(field, name, &Path::Key(path, field.name), talos, homes);
    }
}

/// The finding for a document whose kind this release does not have.
pub(crate) fn unknown_kind(document: &Node, talos: Minor) -> Diagnostic {
    let kind = document.get("kind").unwrap_or(document);
    let name = kind.shown();
    if let Some(fields) = of_document(document) {
        return KIND_UNKNOWN
            .finding(format!("Talos {talos} has no `{name}` document: it was added in {}", fields.since))
            .at(kind, format!("added in {}", fields.since))
            .help(format!("remove the document, or run Talos {} or newer", fields.since))
            .field("kind");
    }
    let names = || kinds().iter().map(|kind| kind.name);
    let near = closest(&name, names()).or_else(|| names().find(|known| known.strip_suffix("Config") == Some(&name)));
    let advice = match document.str_at("apiVersion") {
        Some(version) if version == "v1" || version.contains('/') => {
            Some("this is a Kubernetes object, not a Talos document: list it under `addons.manifests`".to_owned())
        }
        _ => near.map(|near| format!("did you mean `{near}`?")),
    };
    if talos > NEWEST_KNOWN {
        return passed_through(&name, talos, advice).at(kind, "not checked").field("kind");
    }
    KIND_UNKNOWN
        .finding(format!("Talos has no document of kind `{name}`"))
        .at(kind, "unknown kind")
        .help(advice.unwrap_or_else(|| "correct the kind, or remove the document".to_owned()))
        .field("kind")
}

fn passed_through(name: &str, talos: Minor, advice: Option<String>) -> Diagnostic {
    NEWER_THAN_KNOWN
        .finding(format!(
            "`{name}` is not in Talos {NEWEST_KNOWN}, the newest that ichor knows, and is passed through unchanged"
        ))
        .help(advice.unwrap_or_else(|| format!("check it against the config reference for Talos {talos}")))
}
