//! Getting an image onto a host's storage: the host downloads it, or else this machine uploads it.

use std::io;
use std::time::Duration;

use futures::TryStreamExt;
use ichor_engine::{LocalImage, Meter, lock};
use ichor_log::{Call, Peer};
use reqwest::header::{CONTENT_LENGTH, CONTENT_TYPE};
use reqwest::{Body, Method};
use tokio::io::AsyncReadExt;
use tokio_util::io::ReaderStream;

use super::client::{Client, escape, on_host};
use super::error::Error;
use super::inventory::list_volumes;
use super::replies::Task;
use super::{Proxmox, tasks};
use crate::vm::Image;

const LONGEST_UPLOAD: Duration = Duration::from_secs(2 * 60 * 60);

pub(super) async fn load(driver: &Proxmox, client: &Client, host: &str, image: &Image) -> Result<(), Error> {
    let is_loading = |task: &Task| task.r#type == tasks::DOWNLOAD && task.id.to_string().contains(&image.source.id);
    tasks::outwait_uploads(driver, client).await?;
    client.outwait(host, is_loading).await?;
    if image.among(&list_volumes(client, host, &image.storage, image.content()).await?).is_some() {
        return Ok(());
    }
    let storage = on_host(host, &format!("storage/{}", escape(&image.storage)));
    if let Some((url, format)) = image.download() {
        let form = [("content", image.content()), ("filename", &image.file(format)), ("url", url)];
        return match client.run(Method::POST, &format!("{storage}/download-url"), &form).await {
            // Another token's download has come first.
            Err(error) if error.says("refusing to override") => Ok(()),
            result => result,
        };
    }
    let meter = lock(&driver.meters).entry((host.to_owned(), image.source.id.clone())).or_default().clone();
    let local = driver.cache.fetch(&image.source, &meter).await.map_err(Error::Failed)?;
    upload(client, &format!("{storage}/upload"), image, &local, meter).await
}

/// Proxmox parses the form by hand. It needs the length in advance, the fields in this order, and this spelling.
async fn upload(client: &Client, path: &str, image: &Image, local: &LocalImage, meter: Meter) -> Result<(), Error> {
    let boundary = format!("ichor-boundary-{}", image.source.id);
    let head = format!(
        "--{boundary}\r\nContent-Disposition: form-data; name=\"content\"\r\n\r\n{}\r\n--{boundary}\r\n\
         Content-Disposition: form-data; name=\"filename\"; filename=\"{}\"\r\n\
         Content-Type: application/octet-stream\r\n\r\n",
        image.content(),
        image.file(local.format)
    );
    let tail = format!("\r\n--{boundary}--\r\n");
    let (length, mut sent) = (local.length + (head.len() + tail.len()) as u64, 0);
    let file = tokio::fs::File::open(&local.path).await;
    let file =
        file.map_err(|error| Error::Failed(format!("{}: {}", local.path.display(), ichor_log::describe(&error))))?;
    let form = io::Cursor::new(head).chain(file).chain(io::Cursor::new(tail));
    let chunks = ReaderStream::with_capacity(form, 1 << 18).inspect_ok(move |chunk| {
        sent += chunk.len() as u64;
        meter.set("uploading", sent, Some(length));
    });
    let request = client
        .request(Method::POST, path)
        .timeout(LONGEST_UPLOAD)
        .header(CONTENT_TYPE, format!("multipart/form-data; boundary={boundary}"))
        .header(CONTENT_LENGTH, length)
        .body(Body::wrap_stream(chunks));
    let upid: String = client.send(request, Call::start(Peer::Http, format!("Proxmox POST {path}"))).await?;
    client.finish(&upid).await
}
