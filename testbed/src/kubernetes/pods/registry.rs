//! A read-only image registry on each node's loopback address, which containerd uses as the mirror of every registry.

use std::sync::Arc;

use anyhow::Result;
use http_body_util::Full;
use serde_json::json;
use tonic::body::Body;

use super::images::{Images, MANIFEST_TYPE};
use crate::node::Context;
use crate::transport::{self, Response, respond, respond_json};

pub(super) const PORT: u16 = 5000;

pub(super) async fn serve(node: Context, images: Arc<Images>) -> Result<()> {
    let listener = transport::listen(PORT).await?;
    loop {
        let stream = transport::accept(&listener).await?;
        let (node, images) = (node.clone(), images.clone());
        tokio::spawn(transport::serve_http(stream, move |request, _| {
            answer(&node, &images, request.uri.path())
                .unwrap_or_else(|| respond_json(404, &json!({"errors": [{"code": "MANIFEST_UNKNOWN"}]})))
        }));
    }
}

/// Answers `/v2/REPOSITORY/manifests/REFERENCE` and `/v2/REPOSITORY/blobs/DIGEST`.
fn answer(node: &Context, images: &Images, path: &str) -> Option<Response> {
    let (rest, reference) = path.strip_prefix("/v2/")?.rsplit_once('/')?;
    let (repository, kind) = rest.rsplit_once('/')?;
    let image = format!("{repository}:{reference}");
    if node.read(|world, _| world.withheld_images.iter().any(|part| image.contains(part))) {
        return None;
    }
    let digest = if reference.starts_with("sha256:") { reference } else { images.resolve(repository, reference)? };
    let content = images.blob(digest)?;
    let length = content.len();
    let content_type = if kind == "manifests" { MANIFEST_TYPE } else { "application/octet-stream" };
    let mut response = respond(200, content_type, Body::new(Full::new(content)));
    response.headers_mut().insert("content-length", length.into());
    response.headers_mut().insert("docker-content-digest", digest.parse().ok()?);
    Some(response)
}
