//! The creation rule that `.sops.yaml` has for a new file.

use std::path::{Component, Path, PathBuf};

use ichor_yaml::{Diagnostic, Findings, Node, Source, map, parse};
use regex::Regex;

use crate::age_key;
use crate::keys::Keys;
use crate::rules::{CONFIG, NO_RULE};

/// A rule's own names for the keys that only the sops program can use, and the variable that gives each.
const OTHER_KEYS: [(&str, &str); 6] = [
    ("pgp", "SOPS_PGP_FP"),
    ("kms", "SOPS_KMS_ARN"),
    ("gcp_kms", "SOPS_GCP_KMS_IDS"),
    ("hckms", "SOPS_HUAWEICLOUD_KMS_IDS"),
    ("azure_keyvault", "SOPS_AZURE_KEYVAULT_URLS"),
    ("hc_vault_transit_uri", "SOPS_VAULT_URIS"),
];

pub(crate) enum Recipients {
    /// Each recipient has the span at which it was named. The list may be empty.
    Age(Vec<Node>),
    NeedProgram,
}

/// The rule for `path`, which is an empty map if there is none, and whom to encrypt to.
pub(crate) fn rule_for(path: &Path, keys: &Keys, found: &mut Findings) -> Result<(Node, Recipients), Diagnostic> {
    let file = absolute(path)?;
    // sops looks upward from where it is run. Starting at the file gives one answer from every folder.
    let config = match keys.variable("SOPS_CONFIG") {
        Some(named) => Some(absolute(Path::new(named))?),
        None => file.ancestors().skip(1).map(|folder| folder.join(".sops.yaml")).find(|config| config.exists()),
    };
    let relative = config.as_ref().and_then(|config| file.strip_prefix(config.parent()?).ok()).unwrap_or(&file);
    let rule = config.as_ref().map(|config| matching_rule(config, relative)).transpose()?.flatten();
    let rule = rule.unwrap_or_else(|| map! {});
    let recipients = from_environment(keys).unwrap_or_else(|| from_rule(&rule));
    if let (Some(config), Recipients::Age(named)) = (&config, &recipients)
        && named.is_empty()
    {
        let (config, relative) = (config.display(), relative.display());
        let message = format!("{config} names no recipients for {relative}, so only your own key can decrypt it");
        let help = "to share it, add a rule for it to `creation_rules`, and run `sops updatekeys` on the file";
        found.push(NO_RULE.finding(message).at(&rule, "").help(help));
    }
    Ok((rule, recipients))
}

/// With `..` taken out by the text alone, as sops does. The file's folder may not exist yet.
fn absolute(path: &Path) -> Result<PathBuf, Diagnostic> {
    let whole = std::path::absolute(path).map_err(|error| {
        CONFIG.finding(format!("cannot tell where `{}` is: {error}", path.display())).help("give an absolute path")
    })?;
    let mut clean = PathBuf::new();
    for part in whole.components() {
        if part == Component::ParentDir {
            clean.pop();
        } else {
            clean.push(part);
        }
    }
    Ok(clean)
}

fn matching_rule(config: &Path, relative: &Path) -> Result<Option<Node>, Diagnostic> {
    let documents = parse(&Source::read(config)?)?;
    let Some(rules) = documents.first().and_then(|document| document.get("creation_rules")) else { return Ok(None) };
    let rules = rules.as_list().filter(|rules| rules.iter().all(|rule| rule.as_map().is_some())).ok_or_else(|| {
        let finding = CONFIG.finding("`creation_rules` is not a list of rules").at(rules, "");
        finding.help("write each rule like `- {path_regex: secrets, age: age1...}`")
    })?;
    for rule in rules {
        let Some(pattern) = rule.get("path_regex") else { return Ok(Some(rule.clone())) };
        let regex = pattern.as_str().and_then(|text| Regex::new(text).ok()).ok_or_else(|| {
            let finding = CONFIG.finding(format!("`{}` is not a regular expression", pattern.shown())).at(pattern, "");
            finding.help(r"write a pattern like `.*\.sops\.yaml$`, not a glob")
        })?;
        if regex.is_match(&relative.to_string_lossy()) {
            return Ok(Some(rule.clone()));
        }
    }
    Ok(None)
}

/// As in sops, recipients in the environment take the place of the rule's.
fn from_environment(keys: &Keys) -> Option<Recipients> {
    if OTHER_KEYS.iter().any(|(_, variable)| keys.variable(variable).is_some()) {
        return Some(Recipients::NeedProgram);
    }
    let age = Node::from(&*keys.variable("SOPS_AGE_RECIPIENTS")?.to_string_lossy());
    Some(from_rule(&map! { "age" => age }))
}

fn from_rule(rule: &Node) -> Recipients {
    let mut age = Vec::new();
    let is_all_age = match rule.items_at("key_groups") {
        [] => collect(rule, &mut age),
        [group] => collect(group, &mut age),
        _ => false,
    };
    let is_native = is_all_age && !age.iter().filter_map(Node::as_str).any(age_key::needs_program);
    if is_native { Recipients::Age(age) } else { Recipients::NeedProgram }
}

/// Adds the age recipients of a rule or a key group, and tells whether it has no other keys.
fn collect(group: &Node, age: &mut Vec<Node>) -> bool {
    let merged = group.items_at("merge").iter().all(|inner| collect(inner, age));
    for recipient in entries(group, "age") {
        if !age.contains(&recipient) {
            age.push(recipient);
        }
    }
    let mut others = OTHER_KEYS.iter().map(|(name, _)| *name).chain(["hc_vault"]);
    merged && others.all(|name| entries(group, name).is_empty())
}

/// Keys are written as a list, as text with commas, or as a list of such text.
fn entries(group: &Node, name: &str) -> Vec<Node> {
    let Some(value) = group.get(name) else { return Vec::new() };
    let split = |item: &Node| match item.as_str() {
        Some(text) => {
            let parts = text.split(',').map(str::trim).filter(|part| !part.is_empty());
            parts.map(|part| Node::from(part).derived_from(item)).collect()
        }
        None => vec![item.clone()],
    };
    value.as_list().unwrap_or(std::slice::from_ref(value)).iter().flat_map(split).collect()
}
