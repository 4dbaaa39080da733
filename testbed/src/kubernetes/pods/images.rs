//! Container images, assembled from packaged programs. Each is a busybox layer, and at most one layer more.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use aws_lc_rs::digest::{SHA256, digest};
use bytes::Bytes;
use serde_json::{Value, json};
use tar::{Builder, EntryType, Header};

use crate::process;

pub(super) const PAUSE: &str = "registry.k8s.io/pause:3.10";
pub(super) const MANIFEST_TYPE: &str = "application/vnd.oci.image.manifest.v1+json";

#[derive(Default)]
pub(super) struct Images {
    /// Layers, configs and manifests, by digest.
    blobs: HashMap<String, Bytes>,
    /// The digest of each manifest, by `name:tag`, or by `name` for an image that is the same under every tag.
    manifests: HashMap<String, String>,
}

impl Images {
    pub(super) fn assemble(programs: &Path) -> Result<Self> {
        let mut images = Self::default();
        let busybox = images.add_layer(busybox_layer(programs)?)?;
        images.add_image("busybox", &[&busybox], json!({"Cmd": ["sh"]}));
        images.add_image("pause", &[&busybox], json!({"Entrypoint": ["sleep", "infinity"]}));

        let mut layer = Layer::new();
        layer.add_file("opt/bin/flanneld", include_bytes!("flanneld.sh"))?;
        let flannel = images.add_layer(layer)?;
        images.add_image("flannel", &[&busybox, &flannel], json!({"Entrypoint": ["/opt/bin/flanneld"]}));

        let mut layer = Layer::new();
        layer.add_program("coredns", &programs.join("bin/coredns"))?;
        let coredns = images.add_layer(layer)?;
        images.add_image("coredns", &[&busybox, &coredns], json!({"Entrypoint": ["/coredns"]}));

        for entry in fs::read_dir(programs)? {
            let release = entry?;
            let program = release.path().join("kube-proxy");
            if program.is_file() {
                let proxy = images.add_layer(kube_proxy_layer(programs, &program)?)?;
                let name = format!("kube-proxy:{}", release.file_name().display());
                images.add_image(&name, &[&busybox, &proxy], json!({"Cmd": ["/usr/local/bin/kube-proxy"]}));
            }
        }
        Ok(images)
    }

    /// The digest of an image's manifest. Only the last part of the repository's name counts.
    pub(super) fn resolve(&self, repository: &str, tag: &str) -> Option<&str> {
        let name = repository.rsplit('/').next()?;
        self.manifests.get(&format!("{name}:{tag}")).or(self.manifests.get(name)).map(String::as_str)
    }

    pub(super) fn blob(&self, digest: &str) -> Option<Bytes> {
        self.blobs.get(digest).cloned()
    }

    /// Returns the blob's descriptor.
    fn add_blob(&mut self, media_type: &str, content: Vec<u8>) -> Value {
        let digest = format!("sha256:{}", hex::encode(digest(&SHA256, &content)));
        let descriptor = json!({"mediaType": media_type, "digest": digest, "size": content.len()});
        self.blobs.insert(digest, content.into());
        descriptor
    }

    fn add_layer(&mut self, layer: Layer) -> Result<Value> {
        Ok(self.add_blob("application/vnd.oci.image.layer.v1.tar", layer.0.into_inner()?))
    }

    fn add_image(&mut self, name: &str, layers: &[&Value], mut process: Value) {
        process["Env"] = json!(["PATH=/usr/local/bin:/bin"]);
        // The layers are not compressed, so each one's digest is also that of its content.
        let digests: Vec<_> = layers.iter().map(|layer| &layer["digest"]).collect();
        let rootfs = json!({"type": "layers", "diff_ids": digests});
        let config = json!({"architecture": "amd64", "os": "linux", "config": process, "rootfs": rootfs});
        let config = self.add_blob("application/vnd.oci.image.config.v1+json", config.to_string().into());
        let manifest = json!({"schemaVersion": 2, "mediaType": MANIFEST_TYPE, "config": config, "layers": layers});
        let manifest = self.add_blob(MANIFEST_TYPE, manifest.to_string().into());
        self.manifests.insert(name.to_owned(), manifest["digest"].as_str().unwrap_or_default().to_owned());
    }
}

fn busybox_layer(programs: &Path) -> Result<Layer> {
    let busybox = programs.join("bin/busybox");
    let mut layer = Layer::new();
    layer.add_program("bin/busybox", &busybox)?;
    for applet in process::run(Command::new(&busybox).arg("--list"), "")?.lines() {
        if applet != "busybox" {
            layer.0.append_link(&mut header(EntryType::Symlink, 0o777, 0), format!("bin/{applet}"), "busybox")?;
        }
    }
    layer.0.append_data(&mut header(EntryType::Directory, 0o1777, 0), "tmp", std::io::empty())?;
    Ok(layer)
}

/// kube-proxy writes its rules with `nft`, which needs its shared libraries and their loader.
fn kube_proxy_layer(programs: &Path, kube_proxy: &Path) -> Result<Layer> {
    let nft = programs.join("bin/nft");
    let mut layer = Layer::new();
    layer.add_program("usr/local/bin/kube-proxy", kube_proxy)?;
    layer.add_program("usr/local/bin/nft", &nft)?;
    // Without these names `nft` lists protocols by number. A kube-proxy that restarts then takes each of its own map
    // entries for a stale one, and deletes it.
    layer.add_file("etc/protocols", b"tcp 6 TCP\nudp 17 UDP\nsctp 132 SCTP\n")?;
    let listing = process::run(Command::new("ldd").arg(&nft).env("LD_LIBRARY_PATH", programs.join("lib")), "")?;
    for library in listing.split_whitespace().filter(|word| word.starts_with('/')).map(PathBuf::from) {
        let name = library.file_name().context("a library has a name")?.to_string_lossy();
        let folder = if name.starts_with("ld-linux") { "lib64" } else { "lib/x86_64-linux-gnu" };
        layer.add_program(&format!("{folder}/{name}"), &library)?;
    }
    Ok(layer)
}

struct Layer(Builder<Vec<u8>>);

impl Layer {
    fn new() -> Self {
        Self(Builder::new(Vec::new()))
    }

    fn add_program(&mut self, path: &str, source: &Path) -> Result<()> {
        self.add_file(path, &fs::read(source).with_context(|| format!("reading {}", source.display()))?)
    }

    fn add_file(&mut self, path: &str, content: &[u8]) -> Result<()> {
        Ok(self.0.append_data(&mut header(EntryType::Regular, 0o755, content.len()), path, content)?)
    }
}

fn header(kind: EntryType, mode: u32, size: usize) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_uid(0);
    header.set_gid(0);
    header.set_size(size as u64);
    header
}
