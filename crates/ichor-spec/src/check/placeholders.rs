//! Finds placeholders in fields that expect a secret. Nothing expands them, so their text would become the password.

use std::collections::HashSet;

use ichor_talos_config::{Config, Role};
use ichor_yaml::{Diagnostic, Findings, Node, Source};

use crate::model::Cluster;
use crate::rules::PLACEHOLDER_AS_SECRET;

/// Substituted for a placeholder, to test whether a value in that position would count as a secret.
const SAMPLE_PASSWORD: &str = "hunter2hunter2";

/// The program that receives a value.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Reader {
    Talos,
    /// A chart may render a value as a template, or hand it to a program that expands its own environment.
    Helm,
    /// Manifests are applied as they are, without ichor's variables.
    Kubernetes,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Form<'a> {
    /// `${NAME}` or `$NAME`, as envsubst, talhelper and Flux take it.
    Shell(&'a str),
    /// ichor's own syntax: `${{ env.NAME }}`.
    Ours(&'a str),
    /// A path into a secret store, and the tool that reads it.
    Reference(&'static str),
    /// `{{ .name }}`.
    Template,
    /// `ENC[...]`, copied out of a file that sops encrypted.
    Encrypted,
    /// Any other placeholder, such as `$(command)`, `${var.name}` or `<password>`.
    Other,
}

struct Placeholder<'a> {
    text: &'a str,
    form: Form<'a>,
}

pub(super) fn in_config(config: &Config, role: Role, found: &mut Findings) {
    let mut manifests: Vec<&Node> =
        config.of_kind("KubeInlineManifestConfig").filter_map(|it| it.get("manifest")).collect();
    let inline = config.main().map_or(&[][..], |main| main.items_at("cluster.inlineManifests"));
    manifests.extend(inline.iter().filter_map(|manifest| manifest.get("contents")));
    for document in config.documents() {
        let is_manifest = |value: &Node| manifests.iter().any(|manifest| std::ptr::eq(*manifest, value));
        found.extend(search(document, Reader::Talos, &is_manifest, &|_| false));
    }
    // A worker ignores its inline manifests.
    for manifest in manifests.iter().filter(|it| role == Role::ControlPlane && may_have_placeholder(it.spelling())) {
        let source = Source::embedded(manifest.span.as_ref(), manifest.spelling());
        source.mark_sensitive();
        for object in ichor_yaml::parse(&source).unwrap_or_default() {
            // A patch's variables are already expanded, so any `${{ ... }}` that remains was escaped on purpose.
            found.extend(in_object(&object, Reader::Talos));
        }
    }
}

pub(crate) fn in_bundle(bundle: &Node) -> Findings {
    search(bundle, Reader::Talos, &|_| false, &|_| false)
}

impl Cluster {
    /// The placeholders in the values of charts, and in those manifests that have been read.
    pub fn placeholders_in_addons(&self) -> Findings {
        let mut found = Findings::new();
        for addon in &self.addons {
            if let Some(chart) = addon.chart() {
                let is_expanded = |name: &str| gives_pods_variable(&chart.values, name);
                found.extend(search(&chart.values, Reader::Helm, &|_| false, &is_expanded));
            }
            found.extend(addon.objects().iter().flat_map(|object| in_object(&object.body, Reader::Kubernetes)));
        }
        found
    }
}

fn in_object(object: &Node, reader: Reader) -> Findings {
    let kind = object.str_at("kind").unwrap_or_default();
    if kind == "CustomResourceDefinition" {
        return Findings::new();
    }
    // The program that reads a ConfigMap, or a file in a Secret, may expand `${NAME}` itself.
    let is_expanded = |name: &str| kind == "ConfigMap" || (kind != "Secret" && gives_pods_variable(object, name));
    let is_exempt = |value: &Node| {
        let text = value.spelling();
        let is_ours = text.contains("${{") && reader == Reader::Kubernetes;
        let is_in_a_store = kind == "Secret" && (text.contains("op://") || text.contains("ENC["));
        // Operators fill in templates, as in an ExternalSecret.
        !is_ours && !is_in_a_store && (text.trim().contains('\n') || (kind != "Secret" && text.starts_with("{{")))
    };
    search(object, reader, &is_exempt, &is_expanded)
}

/// Whether the tree sets this environment variable for a pod, or takes variables from elsewhere.
fn gives_pods_variable(tree: &Node, name: &str) -> bool {
    let mut gives = false;
    tree.visit(&mut |node| {
        for (key, value) in node.entries() {
            let (key, is_set) = (key.spelling(), value.entries().next().is_some() || !value.spelling().is_empty());
            let is_filled = is_set || value.as_list().is_some_and(|items| !items.is_empty());
            gives |= key.to_lowercase().contains("envfrom") && is_filled;
            // `NAME: ${NAME}` does not give the variable a value.
            gives |= key == name && !value.spelling().contains('$');
        }
        gives |= node.str_at("name") == Some(name) && !node.str_at("value").is_some_and(|value| value.contains('$'));
    });
    gives
}

/// `is_expanded` says whether something later fills in the shell variable of that name.
fn search(
    tree: &Node,
    reader: Reader,
    is_exempt: &dyn Fn(&Node) -> bool,
    is_expanded: &dyn Fn(&str) -> bool,
) -> Findings {
    let mut suspects: Vec<&Node> = Vec::new();
    tree.visit(&mut |node| {
        if may_have_placeholder(node.spelling()) && !is_exempt(node) {
            suspects.push(node);
        }
    });
    if suspects.is_empty() {
        return Findings::new();
    }
    let mut secret_places = HashSet::new();
    ichor_secrecy::visit_secret_places(tree, &mut |node| {
        secret_places.insert(identity(node));
    });
    let (mut commands, mut pod_variables) = (HashSet::new(), HashSet::new());
    tree.visit(&mut |node| {
        let words = ["command", "args"].into_iter().flat_map(|key| node.items_at(key));
        commands.extend(words.map(identity));
        let is_executable = node.get("permissions").and_then(Node::as_int).is_some_and(|mode| mode & 0o100 != 0);
        commands.extend(node.get("content").filter(|_| is_executable).map(identity));
        pod_variables.extend(node.items_at("env").iter().filter_map(|variable| variable.get("value")).map(identity));
    });

    // An operator may fill in any form in its own objects.
    let takes_text_as_it_is = tree.get("metadata").is_none() || tree.str_at("kind") == Some("Secret");

    let mut found = Findings::new();
    for value in suspects {
        let text = value.spelling();
        let is_script = text.starts_with("#!") || commands.contains(&identity(value));
        let is_secret_place = secret_places.contains(&identity(value));
        let counts = |line: &str, placeholder: &Placeholder<'_>| {
            let is_left = match placeholder.form {
                Form::Shell(name) => !is_script && !is_expanded(name),
                Form::Ours(_) => reader == Reader::Kubernetes,
                Form::Template => reader != Reader::Helm && placeholder.text == text.trim(),
                Form::Reference(_) | Form::Encrypted => true,
                // Kubernetes fills in `$(NAME)` in a pod's variables, and charts have forms of their own.
                Form::Other => {
                    let is_for_pod = is_script || pod_variables.contains(&identity(value));
                    return is_secret_place && reader == Reader::Talos && !is_for_pod && takes_text_as_it_is;
                }
            };
            is_left && (is_secret_place || stands_for_secret(line, placeholder))
        };
        let mut lines = text.lines().filter(|line| !line.trim_start().starts_with('#'));
        let first = lines.find_map(|line| placeholders_in(line, text).into_iter().find(|it| counts(line, it)));
        found.extend(first.map(|placeholder| finding(value, &placeholder, reader)));
    }
    found
}

/// Identifies a value across copies of a tree, since the copies share each scalar's text.
fn identity(node: &Node) -> usize {
    node.spelling().as_ptr().addr()
}

/// Whether the placeholder's name or context marks it as a secret: `--token=${X}`, `https://me:${X}@host`.
fn stands_for_secret(line: &str, placeholder: &Placeholder<'_>) -> bool {
    if let Form::Shell(name) | Form::Ours(name) = placeholder.form
        && ichor_secrecy::names_secret(name)
    {
        return true;
    }
    ichor_secrecy::holds_secret(&line.replace(placeholder.text, SAMPLE_PASSWORD))
        && !ichor_secrecy::holds_secret(&line.replace(placeholder.text, ""))
}

const REFERENCES: [(&str, &str); 3] = [("op://", "1Password"), ("ref+", "vals"), ("<path:", "argocd-vault-plugin")];

fn may_have_placeholder(text: &str) -> bool {
    text.contains('$')
        || text.contains("{{")
        || text.contains("ENC[")
        || REFERENCES.iter().any(|(start, _)| text.contains(start))
        || stands_for_a_value(text)
}

fn stands_for_a_value(text: &str) -> bool {
    !text.is_empty() && ichor_secrecy::is_reference(text)
}

/// `line` is a line of the value `whole`.
fn placeholders_in<'a>(line: &'a str, whole: &str) -> Vec<Placeholder<'a>> {
    let mut found = Vec::new();
    let enclosed =
        |start: usize, close: &str| line[start..].find(close).map(|end| &line[start..start + end + close.len()]);
    for (start, _) in line.match_indices("${") {
        if let Some(text) = enclosed(start, "}}").filter(|text| text.starts_with("${{")) {
            let path = text.trim_matches(['$', '{', '}', ' ']);
            if let Some(("env" | "vars" | "secrets", name)) = path.split_once('.') {
                found.push(Placeholder { text, form: Form::Ours(name) });
            }
        } else if let Some(text) = enclosed(start, "}") {
            // `${NAME:-default}` is a variable too, and `${env:NAME}` is some program's own syntax.
            let inside = &text[2..text.len() - 1];
            let name = [":-", ":=", ":?"].iter().find_map(|mark| inside.split_once(mark)).map_or(inside, |it| it.0);
            found.extend(is_variable_name(name).then_some(Placeholder { text, form: Form::Shell(name) }));
        }
    }
    // Without braces, a variable must be the whole value and upper case, since password hashes contain `$`.
    let value = line.split_once('=').filter(|_| line == whole).map_or(line, |(_, value)| value);
    if let Some(name) = value.strip_prefix('$').filter(|it| is_variable_name(it) && *it == it.to_uppercase()) {
        found.push(Placeholder { text: value, form: Form::Shell(name) });
    }
    for (prefix, tool) in REFERENCES {
        for (start, _) in line.match_indices(prefix) {
            let text = line[start..].split([' ', '"', '\'', '@']).next().unwrap_or_default();
            let starts_word = !line[..start].ends_with(char::is_alphanumeric);
            if starts_word && (prefix != "ref+" || text.contains("://")) {
                found.push(Placeholder { text, form: Form::Reference(tool) });
            }
        }
    }
    if let Some(text) = line.find("ENC[AES256_GCM,").and_then(|start| enclosed(start, "]")) {
        found.push(Placeholder { text, form: Form::Encrypted });
    }
    if line.trim().starts_with("{{") && line.trim().ends_with("}}") {
        found.push(Placeholder { text: line.trim(), form: Form::Template });
    }
    if found.is_empty() && line == whole && !line.starts_with("${{") && stands_for_a_value(line) {
        found.push(Placeholder { text: line, form: Form::Other });
    }
    found
}

fn is_variable_name(name: &str) -> bool {
    name.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
        && name.chars().all(|character| character.is_ascii_alphanumeric() || character == '_')
}

/// The value is not quoted, since it may be a real password that only looks like a placeholder.
fn finding(value: &Node, placeholder: &Placeholder<'_>, reader: Reader) -> Diagnostic {
    let what = match placeholder.form {
        Form::Shell(_) => "a variable in the form `${NAME}`, which ichor does not expand".to_owned(),
        Form::Ours(_) => "a variable, but ichor does not expand variables in manifests".to_owned(),
        Form::Reference(tool) => format!("a reference for {tool}, which ichor does not look up"),
        Form::Template => "a template, which ichor does not render".to_owned(),
        Form::Encrypted => "a value from sops, in a file that sops did not encrypt".to_owned(),
        Form::Other => "a placeholder, which ichor does not fill in".to_owned(),
    };
    let fix = match (placeholder.form, reader) {
        (_, Reader::Kubernetes) => "write the secret itself, and encrypt the manifest with sops",
        (Form::Reference("1Password"), _) => {
            "write `${{ env.NAME }}`, set NAME to the reference, and run ichor as `op run -- ichor ...`"
        }
        _ => "write `${{ env.NAME }}`, or `${{ vars.name }}` with an encrypted file under `varsFrom`",
    };
    PLACEHOLDER_AS_SECRET
        .finding(format!("this secret is {what}"))
        .at(value, "")
        .help(format!("{fix}; if the text is meant literally, add `waive: [{}]`", PLACEHOLDER_AS_SECRET.code))
}
