//! Storages and their volumes. Each host has its own of each storage.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::time::Duration;

use serde_json::{Value, json};

use super::Datacenter;
use super::request::{Refusal, Reply, Request};

#[derive(Clone)]
pub(super) struct Storage {
    name: String,
    pub(super) kind: String,
    content: String,
    size: u64,
}

#[derive(Clone, Debug)]
pub(super) struct Volume {
    pub(super) id: String,
    pub(super) host: String,
    /// The VMID in its name.
    pub(super) owner: Option<u32>,
    pub(super) size: u64,
    /// The URL of the image in it. An uploaded file gives that in its first line.
    pub(super) image: Option<String>,
    /// It tells a volume from an earlier one of the same name.
    pub(super) number: u64,
}

impl Datacenter {
    /// Adds or replaces a storage, on every host.
    pub fn set_storage(&mut self, name: &str, kind: &str, content: &str, size: u64) {
        self.storages.retain(|storage| storage.name != name);
        self.storages.push(Storage { name: name.into(), kind: kind.into(), content: content.into(), size });
    }

    /// Each volume as `HOST ID`, sorted.
    pub fn volumes(&self) -> Vec<String> {
        let mut all: Vec<String> = self.volumes.iter().map(|it| format!("{} {}", it.host, it.id)).collect();
        all.sort();
        all
    }

    /// Adds a volume, such as `local-lvm:vm-9999-pvc`, in place of any of that name.
    pub fn put_volume(&mut self, host: &str, id: &str, size: u64, image: Option<String>) {
        let owner = id.split_once("vm-").and_then(|(_, rest)| rest.split('-').next()?.parse().ok());
        self.remove_volume(host, id);
        let number = self.unique_number();
        self.volumes.push(Volume { id: id.to_owned(), host: host.to_owned(), owner, size, image, number });
    }

    pub(super) fn remove_volume(&mut self, host: &str, id: &str) {
        self.volumes.retain(|volume| volume.host != host || volume.id != id);
    }

    pub(super) fn volume(&self, host: &str, id: &str) -> Option<&Volume> {
        self.volumes.iter().find(|volume| volume.host == host && volume.id == id)
    }

    pub(super) fn storage_for(&self, name: &str, content: &str) -> Result<&Storage, String> {
        match self.storages.iter().find(|storage| storage.name == name) {
            None => Err(format!("storage '{name}' does not exist")),
            Some(storage) if storage.content.split(',').any(|own| own == content) => Ok(storage),
            Some(_) => Err(format!("storage '{name}' is not configured for content-type '{content}'")),
        }
    }
}

pub(super) fn route(dc: &mut Datacenter, request: &Request, host: &str, rest: &[&str]) -> Reply {
    let require = |name: &str, privilege: &str| dc.require(request, &format!("/storage/{name}"), privilege);
    match (request.method.as_str(), rest) {
        ("GET", []) => {
            let visible = dc.storages.iter().filter(|storage| require(&storage.name, "Datastore.Audit").is_ok());
            Ok(visible.map(listed).collect())
        }
        ("GET", [name, "content"]) => require(name, "Datastore.Audit").map(|()| files(dc, request, host, name)),
        ("POST", [name, how @ ("download-url" | "upload")]) => {
            require(name, "Datastore.AllocateTemplate")?;
            let id = new_file(dc, request, name)?;
            if *how == "upload" { upload(dc, request, host, id) } else { download(dc, request, host, id) }
        }
        ("DELETE", [name, "content", id]) => {
            require(name, "Datastore.Allocate")?;
            let (host, id) = (host.to_owned(), (*id).to_owned());
            dc.start_task(request, "imgdel", name, move |dc, _| {
                dc.remove_volume(&host, &id);
                Ok(())
            })
        }
        _ => Err(Refusal::unknown(request)),
    }
}

fn listed(storage: &Storage) -> Value {
    json!({
        "storage": storage.name, "type": storage.kind, "content": storage.content, "active": 1, "enabled": 1,
        "shared": 0, "total": storage.size, "avail": storage.size, "used": 0, "used_fraction": 0,
    })
}

fn files(dc: &Datacenter, request: &Request, host: &str, storage: &str) -> Value {
    let entry = |volume: &Volume| {
        let (content, file) = volume.id.strip_prefix(storage)?.strip_prefix(':')?.split_once('/')?;
        let format = file.rsplit('.').next();
        let is_listed = volume.host == host && request.get("content").is_none_or(|wanted| wanted == content);
        is_listed
            .then(|| json!({"volid": volume.id, "content": content, "format": format, "size": volume.size, "ctime": 0}))
    };
    let mut all: Vec<Value> = dc.volumes.iter().filter_map(entry).collect();
    all.sort_by_key(|entry| entry["volid"].to_string());
    all.into()
}

/// The volume that a download or an upload is to become.
fn new_file(dc: &Datacenter, request: &Request, storage: &str) -> Result<String, Refusal> {
    let content = request.need("content")?;
    let name = request.need("filename")?.replace(|it: char| !it.is_ascii_alphanumeric() && !"_.-".contains(it), "_");
    let endings: &[&str] = if content == "iso" { &[".iso", ".img"] } else { &[".qcow2", ".raw", ".vmdk", ".ova"] };
    if !endings.iter().any(|ending| name.ends_with(ending)) {
        return Err(Refusal::parameter("filename", "invalid filename or wrong extension"));
    }
    dc.storage_for(storage, content)?;
    Ok(format!("{storage}:{content}/{name}"))
}

pub(super) fn path_of(volume: &str) -> String {
    format!("/var/lib/vz/{}", volume.split_once(':').unwrap_or_default().1)
}

/// The file is listed while it is still being copied, and replaces any of the same name.
fn upload(dc: &mut Datacenter, request: &Request, host: &str, id: String) -> Reply {
    let (host, size) = (host.to_owned(), request.file.len() as u64);
    let image = String::from_utf8_lossy(&request.file).lines().next().map(str::to_owned);
    dc.put_volume(&host, &id, 0, None);
    // The copy to another host goes over the network.
    let delay = if host == "pve1" { Duration::ZERO } else { Duration::from_secs(2) };
    let upid = dc.start_task(request, "imgcopy", "", move |dc, _| {
        dc.put_volume(&host, &id, size, image);
        Ok(())
    });
    if let Some(task) = dc.tasks.last_mut() {
        task.due += delay;
    }
    upid
}

fn download(dc: &mut Datacenter, request: &Request, host: &str, id: String) -> Reply {
    dc.require(request, &format!("/nodes/{host}"), "Sys.AccessNetwork")?;
    let (host, url) = (host.to_owned(), request.need("url")?.to_owned());
    let cannot_unpack = request.get("compression").is_some() && request.get("content") == Some("import");
    dc.start_task(request, "download", request.need("filename")?, move |dc, log| {
        if cannot_unpack {
            return Err("decompression not supported for import".to_owned());
        } else if dc.volume(&host, &id).is_some() {
            return Err(format!("refusing to override existing file '{}'", path_of(&id)));
        }
        let (exit_code, reason) = match status_of(&url) {
            Some(200 | 302) => {
                dc.put_volume(&host, &id, 196_616, Some(url));
                return Ok(());
            }
            Some(status) => (8, format!("ERROR {status}: Not Found.")),
            None => (4, "wget: unable to resolve host address".to_owned()),
        };
        log.push(reason);
        Err(format!("download failed: exit code {exit_code}"))
    })
}

/// A host reaches only the stand-in Image Factory.
fn status_of(url: &str) -> Option<u16> {
    let path = url.strip_prefix(crate::Factory::URL)?;
    let mut stream = TcpStream::connect(crate::Factory::URL.trim_start_matches("http://")).ok()?;
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).ok()?;
    BufReader::new(stream).lines().next()?.ok()?.split(' ').nth(1)?.parse().ok()
}
