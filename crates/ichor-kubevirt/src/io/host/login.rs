//! Finding the host cluster in a kubeconfig.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ichor_engine::KubeClient;
use ichor_spec::Cluster;
use kube::config::{KubeConfigOptions, Kubeconfig};

use super::{Failure, Result};
use crate::config::KubeVirt;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// What `KUBECONFIG` was before ichor pointed it at a cluster of its own.
const EARLIER: &str = "ICHOR_HOST_KUBECONFIG";

pub(super) struct Connection {
    pub(super) client: KubeClient,
    pub(super) context: String,
    /// A digest of the API server's URL and CA.
    pub(super) server: String,
    /// The spec names no context, and the kubeconfig has several.
    pub(super) follows_current_context: bool,
}

/// The context that kubectl would use now, if there is one.
pub fn current_context() -> Option<String> {
    merged(&default_files()).ok()?.current_context.filter(|context| !context.is_empty())
}

/// The variable to set beside `KUBECONFIG`, so that ichor still finds the host when it is run there.
pub fn host_variable(cluster: &Cluster) -> Option<(&'static str, OsString)> {
    let paths = named_files().into_iter().map(|path| std::path::absolute(&path).unwrap_or(path));
    let paths = env::join_paths(paths).ok().filter(|paths| !paths.is_empty())?;
    cluster.provider.config_or_base::<KubeVirt>().map(|_| (EARLIER, paths))
}

/// The files in `KUBECONFIG`. If ichor has pointed that at its own kubeconfig, the files that it named before.
fn named_files() -> Vec<PathBuf> {
    let files = |name| env::var_os(name).iter().flat_map(env::split_paths).filter(|it| it != Path::new("")).collect();
    let named: Vec<PathBuf> = files("KUBECONFIG");
    let is_ours = |path: &PathBuf| path.components().any(|part| part.as_os_str() == ".ichor");
    if named.iter().any(is_ours) { files(EARLIER) } else { named }
}

fn default_files() -> Vec<PathBuf> {
    let mut files = named_files();
    if files.is_empty() {
        files.push(env::home_dir().unwrap_or_default().join(".kube/config"));
    }
    files
}

pub(super) async fn connect(options: &KubeVirt) -> Result<Connection> {
    let files = options.kubeconfig.clone().map_or_else(default_files, |path| vec![path]);
    let kubeconfig = merged(&files)?;
    let follows_current_context = options.context.is_none() && kubeconfig.contexts.len() > 1;
    let (mut config, context) = if files.iter().any(|file| file.exists()) {
        select_context(kubeconfig, options).await?
    } else {
        let own = kube::Config::incluster().ok().filter(|_| options.kubeconfig.is_none() && options.context.is_none());
        let missing = || Failure::Kubeconfig(format!("{} does not exist", files[0].display()));
        (own.ok_or_else(missing)?, "this pod's cluster".to_owned())
    };
    let authorities = STANDARD.encode(config.root_cert.as_deref().unwrap_or_default().concat());
    let server = ichor_spec::short_digest(&[&config.cluster_url.to_string(), &authorities]);
    // The planner decides what is tried again, and when.
    config.default_retry = false;
    config.connect_timeout = Some(CONNECT_TIMEOUT);
    let builder = kube::client::ClientBuilder::try_from(config).map_err(|error| unusable(&error))?;
    Ok(Connection {
        client: KubeClient::new(builder.with_layer(&ichor_engine::LogRequests("host")).build()),
        context,
        server,
        follows_current_context,
    })
}

/// As in kubectl, a missing file is skipped, and the first file to set a value wins.
fn merged(files: &[PathBuf]) -> Result<Kubeconfig> {
    let mut merged = Kubeconfig::default();
    for file in files.iter().filter(|file| file.exists()) {
        let next = Kubeconfig::read_from(file).and_then(|next| merged.merge(next));
        merged = next.map_err(|error| unusable(&format!("{}: {error}", file.display())))?;
    }
    Ok(merged)
}

async fn select_context(merged: Kubeconfig, options: &KubeVirt) -> Result<(kube::Config, String)> {
    let context = options.context.clone().or(merged.current_context.clone()).unwrap_or_default();
    if merged.contexts.iter().all(|known| known.name != context) {
        return Err(Failure::NoContext { context, known: merged.contexts.into_iter().map(|it| it.name).collect() });
    }
    let chosen = KubeConfigOptions { context: Some(context.clone()), ..KubeConfigOptions::default() };
    Ok((kube::Config::from_custom_kubeconfig(merged, &chosen).await.map_err(|error| unusable(&error))?, context))
}

/// Keeps only the first line, since a parse error goes on to quote the file, which may hold keys.
fn unusable(error: &dyn std::fmt::Display) -> Failure {
    Failure::Kubeconfig(error.to_string().lines().next().unwrap_or_default().to_owned())
}
