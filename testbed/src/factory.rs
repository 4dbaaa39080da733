//! A stand-in Image Factory: it registers schematics, lists versions, extensions and overlays, and serves one image.

use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use futures::{StreamExt, stream};
use http_body_util::StreamBody;
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::pki::sha256_hex;
use crate::transport::{self, Response, respond, respond_json};

const VERSIONS: &str = "v1.6.8 v1.7.7 v1.8.4 v1.9.6 v1.10.9 v1.11.6 v1.12.6 v1.12.11 v1.13.9 v1.14.0-rc.1 v1.14.0 \
                        v1.14.9 v1.15.0-beta.1 v1.15.0";
const EXTENSIONS: &str = "amd-ucode amdgpu gvisor i915 intel-ucode iscsi-tools nfs-utils \
                          nonfree-kmod-nvidia-production nut-client nvidia-container-toolkit-production \
                          qemu-guest-agent realtek-firmware tailscale thunderbolt util-linux-tools zfs";
const OVERLAYS: [(&str, &str); 2] = [("rpi_generic", "sbc-raspberrypi"), ("rock5b", "sbc-rockchip")];
/// The factory itself serves no ranges. The public one sends downloads on to an object store, which does.
const STORE: &str = "/store/image";

/// Serves at [`Factory::URL`] until it is dropped.
pub struct Factory {
    schematics: Arc<Mutex<Vec<(String, String)>>>,
    image: Arc<Mutex<Image>>,
    _runtime: Runtime,
}

#[derive(Default)]
struct Image {
    content: Bytes,
    stalls: bool,
    starts: Vec<usize>,
}

impl Factory {
    /// For a spec's `talos.factory`.
    pub const URL: &str = "http://127.0.0.1:8099";

    pub fn start() -> Self {
        assert!(crate::isolation::is_isolated(), "a factory must be started inside `isolated`");
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().expect("a runtime");
        let listener = runtime.block_on(transport::listen(8099)).expect("only one factory runs at a time");
        let schematics = Arc::new(Mutex::new(Vec::<(String, String)>::new()));
        let registered = schematics.clone();
        let image = Arc::new(Mutex::new(Image::default()));
        let served = image.clone();
        runtime.spawn(async move {
            while let Ok(stream) = transport::accept(&listener).await {
                let (registered, served) = (registered.clone(), served.clone());
                tokio::spawn(transport::serve_http(stream, move |head, body| {
                    let mut registered = registered.lock().unwrap_or_else(PoisonError::into_inner);
                    if head.uri.path() == STORE {
                        return download(&head.headers, &mut served.lock().unwrap_or_else(PoisonError::into_inner));
                    }
                    answer(head.method.as_str(), head.uri.path(), &String::from_utf8_lossy(&body), &mut registered)
                }));
            }
        });
        Self { schematics, image, _runtime: runtime }
    }

    /// Serves this as the nocloud qcow2 image of every schematic that has been posted.
    pub fn serve_image(&self, content: Vec<u8>) {
        self.image.lock().unwrap_or_else(PoisonError::into_inner).content = content.into();
    }

    /// Makes the next download go silent halfway.
    pub fn stall_next_download(&self) {
        self.image.lock().unwrap_or_else(PoisonError::into_inner).stalls = true;
    }

    /// The byte at which each download started, in order.
    pub fn downloads(&self) -> Vec<usize> {
        self.image.lock().unwrap_or_else(PoisonError::into_inner).starts.clone()
    }

    /// The ID and text of each schematic that was posted, in order.
    pub fn schematics(&self) -> Vec<(String, String)> {
        self.schematics.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

fn download(request: &http::HeaderMap, image: &mut Image) -> Response {
    let (length, tag) = (image.content.len(), format!("\"{}\"", image.content.len()));
    let range = request.get("range").filter(|_| request.get("if-range").is_none_or(|known| *known == tag));
    let start = range.and_then(|range| range.to_str().ok()?.strip_prefix("bytes=")?.strip_suffix('-')?.parse().ok());
    let start = start.filter(|start| *start < length);
    image.starts.push(start.unwrap_or(0));
    let rest = image.content.slice(start.unwrap_or(0)..);
    let mut headers = vec![("etag", tag), ("content-length", rest.len().to_string())];
    headers.extend(start.map(|start| ("content-range", format!("bytes {start}-{}/{length}", length - 1))));
    let stalls = std::mem::take(&mut image.stalls);
    let sent = hyper::body::Frame::data(if stalls { rest.slice(..rest.len() / 2) } else { rest });
    let frames = stream::iter([Ok::<_, tonic::Status>(sent)]).chain(stream::pending().take(stalls.into()));
    let body = tonic::body::Body::new(StreamBody::new(frames));
    let mut response = respond(if start.is_some() { 206 } else { 200 }, "application/octet-stream", body);
    for (name, value) in headers {
        response.headers_mut().insert(name, value.parse().expect("a header's value"));
    }
    response
}

fn answer(method: &str, path: &str, body: &str, registered: &mut Vec<(String, String)>) -> Response {
    let is_listed = |version: &str| VERSIONS.split(' ').any(|known| known == version);
    match (method, &path.split('/').skip(1).collect::<Vec<_>>()[..]) {
        ("POST", ["schematics"]) if serde_saphyr::from_str::<Value>(body).is_ok_and(|it| it.is_object()) => {
            // The real one first brings a schematic into canonical form. This one takes it to be in that form.
            let id = sha256_hex(body.as_bytes());
            registered.push((id.clone(), body.into()));
            respond_json(201, &json!({"id": id, "schematic": body}))
        }
        ("POST", ["schematics"]) => refuse(400, "not a schematic"),
        ("GET", ["versions"]) => respond_json(200, &VERSIONS.split(' ').collect()),
        ("GET", ["image", id, ..]) if registered.iter().all(|(known, _)| known != id) => {
            refuse(404, &format!("schematic ID {id:?} not found"))
        }
        ("GET", ["version", version, ..] | ["image", _, version, _]) if !is_listed(version) => {
            refuse(404, &format!("version {} is not available", version.trim_start_matches('v')))
        }
        ("GET", ["version", _, "extensions", "official"]) => {
            let entry = |name| json!({"name": format!("siderolabs/{name}"), "ref": "", "digest": "", "author": "", "description": ""});
            respond_json(200, &EXTENSIONS.split_whitespace().map(entry).collect())
        }
        ("GET", ["version", version, "overlays", "official"]) => {
            let entry =
                |(name, image)| json!({"name": name, "image": format!("siderolabs/{image}"), "ref": "", "digest": ""});
            respond_json(200, &OVERLAYS.into_iter().filter(|_| !version.starts_with("v1.6.")).map(entry).collect())
        }
        (
            "GET",
            ["image", _, _, "nocloud-amd64.qcow2" | "nocloud-amd64-secureboot.qcow2" | "nocloud-amd64-secureboot.iso"],
        ) => {
            let mut response = respond(302, "text/html", tonic::body::Body::empty());
            response.headers_mut().insert("location", http::HeaderValue::from_static(STORE));
            response
        }
        _ => refuse(404, "404 page not found"),
    }
}

fn refuse(status: u16, reason: &str) -> Response {
    respond(status, "text/plain; charset=utf-8", tonic::body::Body::new(format!("{reason}\n")))
}
