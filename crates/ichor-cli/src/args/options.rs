//! The flags that stand together, for one command or for several.

use std::path::PathBuf;
use std::time::Duration;

use clap::ValueEnum;
use ichor_doctor::files::StatedVersion;

use super::values::{Place, assignment, duration, local_folder, local_path, object_name, place, recipient};

#[derive(clap::Args)]
pub(crate) struct Init {
    /// Project directory, created if missing [default: the current directory]
    #[arg(value_parser = local_folder())]
    pub(crate) dir: Option<PathBuf>,

    /// The infrastructure that the nodes run on
    #[arg(long, value_enum, default_value = "metal")]
    pub(crate) provider: crate::providers::Provider,

    /// Cluster name [default: the directory's name]
    #[arg(long)]
    pub(crate) name: Option<String>,

    /// Scan these addresses or subnets for machines in maintenance mode, and add them to the spec
    #[arg(long, value_name = "ADDRESS|CIDR", value_delimiter = ',')]
    pub(crate) discover: Vec<String>,
}

#[derive(clap::Args)]
pub(crate) struct Doctor {
    /// Manifests, patches, machine configs or a pasted bug report to check together; `-` is standard input [default:
    /// check the spec's live cluster]
    #[arg(value_name = "FILE|DIR|-", conflicts_with_all = ["guest", "talosconfig"])]
    pub(crate) files: Vec<PathBuf>,

    /// Set ${NAME} in a clusterctl template; can be repeated [default: from the environment]
    #[arg(long = "var", value_name = "NAME=VALUE", value_parser = assignment, requires = "files")]
    pub(crate) variables: Vec<(String, String)>,

    /// Check the files for this Talos release, such as v1.13 or v1.13.9 [default: the one that the files show]
    #[arg(long, value_name = "VERSION", requires = "files")]
    pub(crate) talos_version: Option<StatedVersion>,

    /// Check the files for this Kubernetes release, such as v1.35 [default: the one that the files show]
    #[arg(long, value_name = "VERSION", requires = "files")]
    pub(crate) kubernetes_version: Option<StatedVersion>,

    /// Check the Cluster API Cluster with this name; needs no spec
    #[arg(long, value_name = "NAME", group = "guest", value_parser = object_name)]
    pub(crate) cluster: Option<String>,

    /// Check the KubeVirt VirtualMachine with this name; needs no spec
    #[arg(long, value_name = "NAME", group = "guest", value_parser = object_name)]
    pub(crate) vm: Option<String>,

    /// Namespace of the Cluster or VirtualMachine [default: default]
    #[arg(short, long, requires = "guest", value_parser = object_name)]
    pub(crate) namespace: Option<String>,

    /// Kubeconfig of the cluster that hosts the Cluster or VirtualMachine [default: the one kubectl uses]
    #[arg(long, value_name = "FILE", requires = "guest")]
    pub(crate) kubeconfig: Option<PathBuf>,

    /// Kubeconfig context to use [default: the current context]
    #[arg(long, value_name = "NAME", requires = "guest")]
    pub(crate) context: Option<String>,

    /// Check the cluster in this talosconfig; needs no spec. With --cluster or --vm, only its credentials are used
    #[arg(long, value_name = "FILE")]
    pub(crate) talosconfig: Option<PathBuf>,

    /// Print a Markdown report to paste into an issue; it leaves out secrets and lines from your files
    #[arg(long, conflicts_with = "json")]
    pub(crate) markdown: bool,
}

#[derive(clap::Args)]
pub(crate) struct Import {
    /// The tool that manages the cluster now
    #[arg(value_enum)]
    pub(crate) tool: OldTool,

    /// The existing project's directory or main file; ichor only reads it
    pub(crate) path: PathBuf,

    /// Directory for the new spec, created if missing; existing files are never overwritten
    #[arg(short, long, value_name = "DIR", value_parser = local_folder())]
    pub(crate) output: PathBuf,

    /// Path to the talhelper, topf or talstomize secrets bundle [default: that tool's usual location]
    #[arg(long, value_name = "FILE")]
    pub(crate) secrets: Option<PathBuf>,

    /// A talhelper variables file; can be repeated [default: the talenv files]
    #[arg(long = "env-file", value_name = "FILE")]
    pub(crate) env_files: Vec<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum OldTool {
    /// talconfig.yaml, with its talenv and talsecret files
    Talhelper,
    /// topf.yaml, with its patch directories
    Topf,
    /// talstomize.yaml, with its patch files
    Talstomize,
    /// Machine config files, or the output of `talosctl get machineconfig -o yaml`
    Talosctl,
    /// A Terraform state file, or the .tfvars files of the Terraform libvirt module
    #[value(alias = "opentofu")]
    Terraform,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Shell {
    /// POSIX shells, including bash and zsh
    #[value(alias = "bash", alias = "zsh")]
    Sh,
    Fish,
}

#[derive(clap::Args, Default)]
pub(crate) struct Selection {
    /// Limit the command to this node; can be repeated
    #[arg(long = "node", value_name = "NODE", value_delimiter = ',')]
    pub(crate) nodes: Vec<String>,

    /// Limit the command to this pool's nodes; can be repeated
    #[arg(long = "pool", value_name = "POOL", value_delimiter = ',')]
    pub(crate) pools: Vec<String>,
}

/// What `plan` and `up` aim at.
#[derive(clap::Args, Default)]
pub(crate) struct Goal {
    #[command(flatten)]
    pub(crate) selection: Selection,

    /// Replace this dead node with a new VM or, on bare metal, with a machine in maintenance mode at its address
    #[arg(long, value_name = "NODE", value_delimiter = ',')]
    pub(crate) replace: Vec<String>,

    /// Wipe this running node and set it up again, to change its name, address, role, install disk or encryption
    #[arg(long, value_name = "NODE", value_delimiter = ',', conflicts_with_all = ["prune", "replace", "bootstrap"])]
    pub(crate) rebuild: Vec<String>,
    /// Bootstrap etcd on this control plane node. Use only if none of the unreachable ones has etcd data
    #[arg(long, value_name = "NODE")]
    pub(crate) bootstrap: Option<String>,

    /// Remove nodes that are no longer in the spec, and reset or delete their machines
    #[arg(long)]
    pub(crate) prune: bool,

    /// Allow the loss of PersistentVolumes stored only on this node; can be repeated
    #[arg(long, value_name = "NODE", value_delimiter = ',')]
    pub(crate) discard_data: Vec<String>,

    /// Downgrade nodes that run a newer version than the spec asks for
    #[arg(long)]
    pub(crate) allow_downgrade: bool,

    /// Do not drain nodes before taking them down
    #[arg(long)]
    pub(crate) no_drain: bool,

    /// Skip the etcd snapshot that is taken before an upgrade or the removal of a control plane node
    #[arg(long)]
    pub(crate) no_backup: bool,

    /// Show everything that diffs normally hide: secrets, and old values that could contain secrets
    #[arg(long)]
    pub(crate) show_secrets: bool,
}

#[derive(clap::Args)]
pub(crate) struct Pace {
    /// Do not ask for confirmation before erasing, rebooting or resetting nodes
    #[arg(short, long)]
    pub(crate) yes: bool,

    /// Timeout for each wait, such as 90s or 30m [default: 1 to 30 minutes, depending on the step]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub(crate) timeout: Option<Duration>,
}

#[derive(clap::Args)]
pub(crate) struct LocalPorts {
    /// Local port for the Kubernetes API, on KubeVirt [default: any free port]
    #[arg(long, value_name = "PORT")]
    pub(crate) kubernetes_port: Option<u16>,

    /// Local port for the Talos API, on KubeVirt [default: any free port]
    #[arg(long, value_name = "PORT")]
    pub(crate) talos_port: Option<u16>,

    /// Shell syntax for the environment variables that are printed
    #[arg(long, value_enum, default_value = "sh")]
    pub(crate) shell: Shell,
}

/// How a client certificate is issued, and where it goes.
#[derive(clap::Args)]
pub(crate) struct Issue {
    /// Lifetime of the client certificate, such as 8h or 30d
    #[arg(long, value_name = "DURATION", default_value = "365d", value_parser = duration)]
    pub(crate) ttl: Duration,

    /// Write to this file, readable only by you; `-` is standard output
    #[arg(short, long, value_name = "FILE", value_parser = local_path())]
    pub(crate) output: Option<PathBuf>,

    /// Merge into your default config file, or the file given with -o, and make it the current context
    #[arg(long)]
    pub(crate) merge: bool,

    /// Overwrite the file even if ichor did not write it for this cluster
    #[arg(long, requires = "output", conflicts_with = "merge")]
    pub(crate) force: bool,
}

#[derive(clap::Args)]
pub(crate) struct Migrate {
    /// The contract to move to, such as v1.14
    #[arg(long, value_name = "VERSION")]
    pub(crate) contract: ichor_talos_config::Minor,

    /// Change the files
    #[arg(long)]
    pub(crate) write: bool,

    /// Show secrets in the diff, and the values and comments of encrypted files
    #[arg(long)]
    pub(crate) show_secrets: bool,
}

#[derive(clap::Args)]
pub(crate) struct LimitedAccess {
    /// Use this talosconfig instead of the cluster's secrets; needs no spec and no age key
    #[arg(long, value_name = "FILE")]
    pub(crate) talosconfig: Option<PathBuf>,
}

#[derive(clap::Args)]
pub(crate) struct Status {
    #[command(flatten)]
    pub(crate) selection: Selection,
    /// Show a live, full-screen view, with each node's services and logs
    #[arg(short, long, conflicts_with_all = ["json", "exit_code", "verbose"])]
    pub(crate) watch: bool,
    /// Exit with status 3 unless the cluster is known to be healthy
    #[arg(long)]
    pub(crate) exit_code: bool,
    #[command(flatten)]
    pub(crate) access: LimitedAccess,
}

#[derive(clap::Args)]
pub(crate) struct Logs {
    pub(crate) node: String,
    /// A Talos service such as kubelet or etcd, or a container such as kube-apiserver [default: the kernel log]
    pub(crate) service: Option<String>,
    /// Keep printing new lines, until Ctrl-C
    #[arg(long)]
    pub(crate) follow: bool,
    /// Start with the last N lines of a service or container [default: all]
    #[arg(long, value_name = "N", requires = "service")]
    pub(crate) tail: Option<u16>,
    #[command(flatten)]
    pub(crate) access: LimitedAccess,
}

#[derive(clap::Args)]
pub(crate) struct Backup {
    /// A new file, a directory, s3://BUCKET/PREFIX, or `-` for standard output [default: the spec's `backup.to`, or else
    /// backups/, next to the spec]
    #[arg(short, long, value_name = "PATH", value_parser = place())]
    pub(crate) output: Option<Place>,
    /// Afterwards, delete all but the newest N snapshots of this cluster there [default: `backup.keep`, unless -o is given]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub(crate) keep: Option<u32>,
    /// Encrypt to this age public key instead of the spec's; can be repeated
    #[arg(long = "recipient", value_name = "KEY", value_parser = recipient)]
    pub(crate) recipients: Vec<String>,
    #[command(flatten)]
    pub(crate) access: LimitedAccess,
}

#[derive(clap::Args)]
pub(crate) struct Rotate {
    /// What to replace [default: whatever an interrupted rotation was replacing]
    #[arg(value_enum, value_name = "CREDENTIAL")]
    pub(crate) credentials: Vec<Rotatable>,
    /// Take up the CAs that `talosctl rotate-ca` has put on the nodes, instead of making new ones
    #[arg(long, conflicts_with = "credentials")]
    pub(crate) adopt: bool,
    /// With --adopt, the talosconfig that talosctl wrote; needed if it rotated the Talos CA
    #[arg(long, value_name = "FILE", requires = "adopt")]
    pub(crate) talosconfig: Option<PathBuf>,
    /// Do not drain nodes before rebooting them, which `tokens` does before Talos 1.14
    #[arg(long)]
    pub(crate) no_drain: bool,
    /// Skip the etcd snapshot that is taken first
    #[arg(long)]
    pub(crate) no_backup: bool,
    #[command(flatten)]
    pub(crate) pace: Pace,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Rotatable {
    /// The CA of the Talos API, which revokes every talosconfig
    TalosCa,
    /// The CA of the Kubernetes API, which revokes every kubeconfig
    KubernetesCa,
    /// The tokens with which a machine joins the cluster
    Tokens,
    /// The key that signs service account tokens; needs Talos 1.14
    ServiceAccount,
    /// The key that encrypts Secrets in etcd; needs Talos 1.14
    Secretbox,
    // These are accepted so that the refusal can give its reason.
    #[value(hide = true)]
    EtcdCa,
    #[value(hide = true)]
    AggregatorCa,
    #[value(hide = true, alias = "cluster-id")]
    ClusterSecret,
}
