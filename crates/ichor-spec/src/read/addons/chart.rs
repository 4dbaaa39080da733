//! One chart: where it is, and its values.

use ichor_yaml::{Diagnostic, Map, Node, Scalar};

use super::local_chart::{self, digest};
use crate::addons::rules::CHART_NOT_FOUND;
use crate::addons::{Chart, Location, is_same_chart_version, merge_values, settle_booleans};
use crate::read::files::Files;
use crate::read::items;
use crate::rules::{CONFLICT, INVALID_VALUE};
use crate::variables::Scope;

pub(super) fn read(keys: &Node, files: &Files<'_>, scope: &Scope<'_>) -> Option<Chart> {
    let values = values(items(keys.get("values")), files, scope);
    let written = keys.get("chart")?;
    let mut arguments = ["name", "namespace", "chart", "repo", "version"].into_iter().filter_map(|key| keys.get(key));
    let refuse = |finding| scope.refuse(finding);
    arguments.try_for_each(fit_for_arguments).map_err(refuse).ok()?;

    let mut version = keys.str_at("version").map(str::to_owned);
    let (location, digest) = match remote(written, keys.get("repo")).map_err(refuse).ok()? {
        Some(location) => (location, digest([keys.str_at("repo").unwrap_or_default(), written.as_str()?])),
        None => {
            let path = files.path(written, scope)?;
            let local = local_chart::read(&path).map_err(|why| refuse(not_found(written, &why))).ok()?;
            if version.as_deref().is_some_and(|it| !is_same_chart_version(it, &local.version)) {
                let finding =
                    CONFLICT.finding(format!("the chart at {} is version {}", written.shown(), local.version));
                refuse(finding.at(keys.get("version")?, "").help("remove `version`: a local chart has only one"));
            }
            version = Some(local.version);
            (Location::Local(path), local.digest)
        }
    };
    Some(Chart {
        release: keys.str_at("name")?.to_owned(),
        namespace: keys.str_at("namespace").unwrap_or("default").to_owned(),
        version: version.or_else(|| location.tagged_version()),
        location,
        first_version: None,
        digest,
        values,
    })
}

/// Every user of the machine can read a process's arguments.
fn fit_for_arguments(value: &Node) -> Result<(), Diagnostic> {
    if !value.secret && !ichor_secrecy::holds_secret(value.spelling()) {
        return Ok(());
    }
    value.span.iter().for_each(|span| span.source().mark_sensitive());
    let finding =
        INVALID_VALUE.finding("this is passed on helm's command line, so it cannot hold a secret").at(value, "");
    Err(finding.help("write it as plain text; for a private registry, run `helm registry login`"))
}

/// `None` if the value can only be a local path.
fn remote(chart: &Node, repo: Option<&Node>) -> Result<Option<Location>, Diagnostic> {
    let text = chart.as_str().unwrap_or_default();
    let is_name = text.starts_with(|first: char| first.is_ascii_alphanumeric()) && !text.contains(['/', ':']);
    match (repo.and_then(Node::as_str), text.split_once("://")) {
        (Some(url), _) if is_name => Ok(Some(Location::Repository { url: url.to_owned(), chart: text.to_owned() })),
        (Some(_), _) => Err(CONFLICT
            .finding("when `repo` is set, `chart` must be just a name")
            .at(chart, "")
            .help("write the chart's name in the repository, or remove `repo`")),
        (None, Some(("oci" | "http" | "https", rest))) if !rest.is_empty() => Ok(Some(Location::Url(text.to_owned()))),
        (None, Some(_)) => Err(not_found(chart, "helm supports only `oci://`, `https://` and `http://` addresses")),
        (None, None) => Ok(None),
    }
}

fn not_found(chart: &Node, why: &str) -> Diagnostic {
    CHART_NOT_FOUND
        .finding(format!("there is no chart at {}: {why}", chart.shown()))
        .at(chart, "")
        .help("give a folder or archive relative to the spec, an `oci://` address, or a name together with `repo: URL`")
}

fn values(layers: &[Node], files: &Files<'_>, scope: &Scope<'_>) -> Node {
    let mut values: Node = Map::new().into();
    for layer in layers {
        if layer.as_map().is_some() {
            merge_values(&mut values, layer);
            continue;
        }
        let Some(file) = files.file(layer, scope) else { continue };
        for document in file.documents.iter().filter_map(|document| scope.expand(document)) {
            if document.as_map().is_some() {
                merge_values(&mut values, &document);
            } else {
                let finding = INVALID_VALUE.finding(format!("a values file must be a map, not {}", document.sort()));
                scope.refuse(finding.at(layer, "").help("write each line as `name: value`"));
            }
        }
    }
    settle_booleans(&mut values);
    quote_long_numbers(&mut values);
    ichor_secrecy::mark(&mut values);
    values
}

/// helm reads every number as a float, and a template prints 1234567 as `1.234567e+06`. The user can quote a number in
/// a file, but not in an environment variable.
fn quote_long_numbers(values: &mut Node) {
    const SMALLEST_WITH_EXPONENT: i128 = 1_000_000;
    values.visit_mut(&mut |node| {
        let is_from_environment = node.as_scalar().is_some_and(Scalar::is_from_environment);
        if is_from_environment && node.as_int().is_some_and(|number| number.abs() >= SMALLEST_WITH_EXPONENT) {
            *node = Node::from(node.spelling()).derived_from(node);
        }
    });
}
