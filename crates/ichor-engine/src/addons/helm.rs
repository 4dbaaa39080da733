//! The helm program.

use std::fs;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use ichor_planner::{AddonAction, Step};
use ichor_spec::{Chart, Cluster, Endpoint, Location, is_same_chart_version};
use ichor_talos_config::ClientCertificate;
use ichor_yaml::{Diagnostic, Findings, Indent, Node};
use tempfile::TempDir;
use tokio::process::Command;
use url::Url;

use super::release::{DIGEST_LABEL, REVISION_LABEL};
use crate::driver::Driver;
use crate::files::{Overwrite, create_private_folder, write_private};
use crate::forward::Forward;
use crate::kube_api::is_transient_message;
use crate::program::{is_missing, run, run_for_bytes};
use crate::rules::{ADDON_UNAVAILABLE, TOOL_MISSING};
use crate::state::StateFolder;
use crate::step_error::{StepError, StepErrorKind};

/// A chart's hooks run in pods, which on a new cluster wait for the CNI and for their images.
const HOOKS: &str = "--timeout=10m";
const UPGRADE_LIMIT: Duration = Duration::from_secs(30 * 60);
const QUERY_LIMIT: Duration = Duration::from_secs(3 * 60);
const INSTALL_HELM: &str = "install Helm 3.13 or later";

pub(super) struct Helm {
    provider: Arc<dyn Driver>,
    endpoint: Endpoint,
    admin: ClientCertificate,
    /// Holds helm's kubeconfig and its cache while it runs.
    folder: PathBuf,
}

/// A revision for helm to create.
pub(super) struct Revision<'a> {
    pub(super) chart: &'a Chart,
    pub(super) version: Option<&'a str>,
    pub(super) number: u32,
    /// No earlier revision has succeeded.
    pub(super) is_install: bool,
}

impl Helm {
    pub(super) fn new(provider: Arc<dyn Driver>, cluster: &Cluster, admin: ClientCertificate) -> Self {
        let (endpoint, folder) = (cluster.kubernetes.endpoint.clone(), StateFolder::of(cluster).path("helm"));
        Self { provider, endpoint, admin, folder }
    }

    pub(super) async fn release(&self, revision: &Revision<'_>) -> Result<(), StepError> {
        // helm may quote the values, and its stderr is logged.
        ichor_secrecy::remember(&revision.chart.values);
        let result = self.release_in_folder(revision).await;
        // If this fails or ichor is killed, what is left is as private as the cluster's kubeconfig next to it.
        let _ = fs::remove_dir_all(&self.folder);
        result.map_err(|error| error.without_secrets_of(&revision.chart.values))
    }

    async fn release_in_folder(&self, revision: &Revision<'_>) -> Result<(), StepError> {
        let &Revision { chart, version, number, is_install } = revision;
        let applies_server_side = applies_server_side().await?;
        let forward =
            Forward::open(Arc::clone(&self.provider), self.endpoint.host.clone(), self.endpoint.port, 0).await;
        let forward = forward.map_err(|error| failed("no port on 127.0.0.1 for helm", error))?;
        let path = Url::parse(&self.endpoint.url).map(|url| url.path().trim_end_matches('/').to_owned());
        let server = format!("https://{}{}", forward.address(), path.unwrap_or_default());
        let tls_name = self.endpoint.host.to_string();
        let kubeconfig = ichor_talos_config::kubeconfig("ichor", &server, Some(&tls_name), &self.admin);
        let file = self.folder.join("kubeconfig");
        create_private_folder(&self.folder)?;
        write_private(&file, &ichor_yaml::emit([&kubeconfig], Indent::Two), Overwrite::Quickly)?;

        let mut command = helm();
        command.env("KUBECONFIG", file).env("KUBECACHEDIR", self.folder.join("cache"));
        command.args(match is_install {
            // After a failed first install, `upgrade --install` would never run the chart's install hooks.
            true => ["install", "--replace", "--create-namespace"].as_slice(),
            // Given no values at all, helm would keep the last ones.
            false => &["upgrade", "--reset-values"],
        });
        command.args(["--values=-", HOOKS]);
        command.arg(format!("--namespace={}", chart.namespace));
        command.arg(format!("--labels={DIGEST_LABEL}={},{REVISION_LABEL}={number}", chart.digest));
        if applies_server_side {
            // Overwrite fields that were edited by hand, as Helm 3 does.
            command.args(["--server-side=true", "--force-conflicts"]);
        }
        let _folder = name_chart(&mut command, Some(&chart.release), chart, version)?;
        match run_for_bytes(&mut command, &values_text(&chart.values), UPGRADE_LIMIT).await {
            Ok(_) => Ok(()),
            Err(error) if is_missing(&error) => Err(missing().into()),
            Err(error) if is_transient_message(error.message()) => Err(error.with_kind(StepErrorKind::Retryable)),
            Err(error) => Err(error.with_kind(StepErrorKind::Failed)),
        }
    }
}

fn failed(context: &str, error: io::Error) -> StepError {
    StepError::from_source(StepErrorKind::Failed, error).context(context)
}

/// Runs without the variables that would point helm at another cluster or storage driver, or make it print values.
fn helm() -> Command {
    let mut command = Command::new("helm");
    for (name, _) in std::env::vars_os() {
        let text = name.to_str().unwrap_or_default();
        if ["HELM_KUBE", "HELM_DRIVER", "HELM_DEBUG"].iter().any(|prefix| text.starts_with(prefix)) {
            command.env_remove(name);
        }
    }
    command
}

/// Adds the last arguments. Returns helm's working directory if it needs one, which must be kept until helm exits.
fn name_chart(
    command: &mut Command,
    release: Option<&str>,
    chart: &Chart,
    version: Option<&str>,
) -> Result<Option<TempDir>, StepError> {
    let mut folder = None;
    let name = match &chart.location {
        Location::Local(path) => std::path::absolute(path).unwrap_or_else(|_| path.clone()).into_os_string(),
        Location::Url(url) => url.into(),
        Location::Repository { url, chart } => {
            // Helm 3 prefers a file or folder that is named like the chart to the one in the repository.
            let empty = TempDir::new().map_err(|error| failed("no temporary folder for helm", error))?;
            command.arg(format!("--repo={url}")).current_dir(folder.insert(empty));
            chart.into()
        }
    };
    let version = version.filter(|_| !chart.location.is_pinned());
    command.args(version.map(|version| format!("--version={version}"))).arg("--").args(release).arg(name);
    Ok(folder)
}

/// JSON that means the same to helm, which reads it as YAML 1.1.
fn values_text(values: &Node) -> String {
    let escape = |character| match character {
        '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}' => {
            format!("\\u{:04x}", u32::from(character))
        }
        other => other.to_string(),
    };
    // Helm 4 silently drops a last line without a newline if its length is a multiple of 4,096.
    values.to_json().to_string().chars().chain(['\n']).map(escape).collect()
}

fn missing() -> Diagnostic {
    TOOL_MISSING.finding("charts are installed with `helm`, which is not on PATH").help(INSTALL_HELM)
}

/// Whether helm uses server-side apply, as Helm 4 does. Fails if helm is missing or too old.
async fn applies_server_side() -> Result<bool, Diagnostic> {
    let version = match run(helm().args(["version", "--short"]), "", QUERY_LIMIT).await {
        Ok(version) => version,
        Err(error) if is_missing(&error) => return Err(missing()),
        Err(error) => {
            return Err(TOOL_MISSING.finding(format!("`helm version` fails: {error}")).help(INSTALL_HELM));
        }
    };
    let mut numbers = version.trim().trim_start_matches('v').split('.').map(str::parse::<u32>);
    match (numbers.next(), numbers.next()) {
        (Some(Ok(major)), Some(Ok(minor))) if (major, minor) < (3, 13) => Err(TOOL_MISSING
            .finding(format!("helm is version {major}.{minor}, which cannot label a release"))
            .help(INSTALL_HELM)),
        (major, _) => Ok(major.and_then(Result::ok).is_some_and(|major| major >= 4)),
    }
}

fn charts<'a>(steps: impl IntoIterator<Item = &'a Step>) -> Vec<(&'a Chart, Option<&'a str>)> {
    let chart = |step: &'a Step| match step.addon_action()? {
        AddonAction::Release { chart, version, .. } => Some((&**chart, version.as_deref())),
        _ => None,
    };
    steps.into_iter().filter_map(chart).collect()
}

/// Fails if any of the steps needs helm, and it is missing or too old.
pub async fn check_helm<'a>(steps: impl IntoIterator<Item = &'a Step>) -> Result<(), Diagnostic> {
    if charts(steps).is_empty() { Ok(()) } else { applies_server_side().await.map(drop) }
}

/// Has helm load each chart that the steps need, so that a wrong address or version is reported before any change.
pub async fn check_charts<'a>(cluster: &Cluster, steps: impl IntoIterator<Item = &'a Step>) -> Findings {
    let check = async |(chart, version): (&Chart, Option<&str>)| {
        let why = why_unusable(chart, version).await?;
        let addon = cluster.addons.iter().find(|addon| addon.chart().is_some_and(|it| it.release == chart.release))?;
        let finding = ADDON_UNAVAILABLE.finding(format!("helm cannot load {}: {why}", addon.name));
        Some(
            finding.at(addon.span.clone(), "").help("check `chart` and `version`; `chart` may name a mirror or a path"),
        )
    };
    futures::future::join_all(charts(steps).into_iter().map(check)).await.into_iter().flatten().collect()
}

async fn why_unusable(chart: &Chart, version: Option<&str>) -> Option<String> {
    let mut command = helm();
    let _folder = name_chart(command.args(["show", "chart"]), None, chart, version).ok()?;
    let description = match run(&mut command, "", QUERY_LIMIT).await {
        Ok(description) => description,
        Err(error) if is_missing(&error) => return None,
        Err(error) => return Some(error.to_string()),
    };
    // helm takes an archive whatever its version, and every later run would upgrade to it again.
    let found = description.lines().find_map(|line| line.strip_prefix("version: "))?.trim_matches('"');
    let wanted = chart.version.as_deref()?;
    (!is_same_chart_version(found, wanted)).then(|| format!("the chart there is version {found}, not {wanted}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn helm_reads_the_values_as_they_were_written() {
        let Some(helm) = ichor_test_support::tool("helm") else { return };
        let chart = TempDir::new().unwrap();
        let write = |name: &str, text: &str| fs::write(chart.path().join(name), text).unwrap();
        fs::create_dir(chart.path().join("templates")).unwrap();
        write("Chart.yaml", "{apiVersion: v2, name: c, version: 1.0.0}");
        write("templates/a.yaml", "length: {{ len .Values.a }}");
        let filling = |length: usize| "x".repeat(length - r#"{"a":""}"#.len());
        for text in [filling(4095), filling(4096), "a\u{7f} \u{85} \u{2028} \u{ffff}\n\t\\ \u{1f600}".to_owned()] {
            write("values.json", &values_text(&ichor_yaml::map! { "a" => &text }));
            let mut template = std::process::Command::new(&helm);
            let output = template.args(["template", ".", "--values=values.json"]).current_dir(&chart).output().unwrap();
            assert!(
                String::from_utf8_lossy(&output.stdout).contains(&format!("length: {}\n", text.len())),
                "{output:?}"
            );
        }
    }
}
