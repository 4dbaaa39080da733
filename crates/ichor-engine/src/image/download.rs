//! A resumable download.

use std::path::Path;
use std::time::Duration;

use ichor_log::describe;
use reqwest::header::{CONTENT_RANGE, ETAG, IF_RANGE, LAST_MODIFIED, RANGE};
use reqwest::{Client, Response, StatusCode};
use tokio::fs;
use tokio::io::AsyncWriteExt;

use super::{Meter, failed};
use crate::factory;

/// A factory builds an image when it is first requested, and sends nothing meanwhile.
const SILENCE: Duration = Duration::from_secs(300);
const CONNECTING: Duration = Duration::from_secs(20);
const MOST_ATTEMPTS: u32 = 5;

enum Trouble {
    Passing(String),
    Lasting(String),
    Refused(Box<Response>),
}

/// `whole` appears only once the download is complete. An error body may repeat the URL, so it is quoted only if
/// `is_public`.
pub(super) async fn download(url: &str, is_public: bool, whole: &Path, meter: &Meter) -> Result<(), String> {
    let builder = Client::builder().connect_timeout(CONNECTING).read_timeout(SILENCE).user_agent("ichor");
    let client = builder.build().map_err(|error| describe(&error))?;
    let (part, version) = (whole.with_extension("part"), whole.with_extension("version"));
    meter.set("requesting the image", 0, None);
    let mut attempts = 1;
    while let Err(trouble) = carry_on(&client, url, &part, &version, meter).await {
        match trouble {
            Trouble::Passing(_) if attempts < MOST_ATTEMPTS => {
                tokio::time::sleep(Duration::from_millis(200) * attempts).await
            }
            Trouble::Passing(reason) | Trouble::Lasting(reason) => return Err(reason),
            Trouble::Refused(reply) => {
                let answer = if is_public { factory::reason(*reply).await } else { reply.status().to_string() };
                return Err(format!("the server answered: {answer}"));
            }
        }
        attempts += 1;
    }
    fs::rename(&part, whole).await.map_err(failed(whole))?;
    let _ = fs::remove_file(version).await;
    Ok(())
}

/// `version` holds the ETag or date of the file that `part` is the start of. Without one, nothing is resumed.
async fn carry_on(client: &Client, url: &str, part: &Path, version: &Path, meter: &Meter) -> Result<(), Trouble> {
    // The URL may hold a token.
    let broken = |error: reqwest::Error| Trouble::Passing(describe(&error.without_url()));
    let unwritable = |error| Trouble::Lasting(failed::<std::io::Error>(part)(error));
    let known = fs::read_to_string(version).await.ok().filter(|known| !known.is_empty());
    let have = fs::metadata(part).await.map_or(0, |part| part.len());
    let mut request = client.get(url);
    if let Some(known) = known.filter(|_| have > 0) {
        request = request.header(RANGE, format!("bytes={have}-")).header(IF_RANGE, known);
    }
    let mut reply = crate::log::send_http(request).await.map_err(broken)?;
    let (mut done, total) = match (reply.status(), range(&reply)) {
        (StatusCode::PARTIAL_CONTENT, Some((start, total))) if start == have => (have, Some(total)),
        (StatusCode::OK, _) => (0, reply.content_length()),
        (StatusCode::PARTIAL_CONTENT | StatusCode::RANGE_NOT_SATISFIABLE, _) => {
            let _ = fs::remove_file(part).await;
            return Err(Trouble::Passing("the server sent the wrong byte range".to_owned()));
        }
        (status, _) if status.is_server_error() => {
            return Err(Trouble::Passing(format!("the server answered {status}")));
        }
        _ => return Err(Trouble::Refused(reply.into())),
    };
    let mut file = fs::OpenOptions::new().create(true).append(true).open(part).await.map_err(unwritable)?;
    if done == 0 {
        file.set_len(0).await.map_err(unwritable)?;
        let tag = header(&reply, ETAG).filter(|tag| !tag.starts_with("W/")).or(header(&reply, LAST_MODIFIED));
        fs::write(version, tag.unwrap_or_default()).await.map_err(unwritable)?;
    }
    while let Some(chunk) = reply.chunk().await.map_err(broken)? {
        file.write_all(&chunk).await.and(file.flush().await).map_err(unwritable)?;
        done = done.saturating_add(chunk.len() as u64);
        meter.set("downloading", done, total);
    }
    if total.is_some_and(|total| total != done) {
        return Err(Trouble::Passing("the download was truncated".to_owned()));
    }
    file.sync_all().await.map_err(unwritable)
}

fn header(reply: &Response, name: reqwest::header::HeaderName) -> Option<&str> {
    reply.headers().get(name)?.to_str().ok()
}

/// Where a partial reply starts, and the length of the whole file.
fn range(reply: &Response) -> Option<(u64, u64)> {
    let (span, total) = header(reply, CONTENT_RANGE)?.strip_prefix("bytes ")?.split_once('/')?;
    Some((span.split_once('-')?.0.parse().ok()?, total.parse().ok()?))
}
