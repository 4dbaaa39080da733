//! Images to boot machines from: fetched once, unpacked once, and never seen half written.

mod download;
#[cfg(test)]
mod tests;
mod unpack;

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use ichor_log::describe;
use ichor_spec::ImageFormat;
use ichor_spec::{ImageLocation, Source};
use ichor_talos_config::ByteSize;

/// The progress of a download, an unpacking or an upload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transfer {
    /// Such as "downloading".
    pub activity: &'static str,
    pub done: u64,
    pub total: Option<u64>,
}

/// Shares the progress of a transfer with whoever displays it.
#[derive(Clone, Debug, Default)]
pub struct Meter(Arc<Mutex<Option<Transfer>>>);

impl Meter {
    pub fn set(&self, activity: &'static str, done: u64, total: Option<u64>) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Some(Transfer { activity, done, total });
    }

    pub fn get(&self) -> Option<Transfer> {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// An image in a file on this machine. While this value exists, the user's other runs wait for the image.
#[derive(Debug)]
pub struct LocalImage {
    pub path: PathBuf,
    pub length: u64,
    pub format: ImageFormat,
    /// The size of the disk in it.
    pub size: ByteSize,
    _lock: File,
}

/// The folder that images are kept in. Deleting it loses nothing.
#[derive(Clone, Debug)]
pub struct ImageCache(PathBuf);

impl ImageCache {
    /// `ichor/images` in the user's cache folder, or in `fallback` for a user who has no home.
    pub fn of_user(fallback: &Path) -> Self {
        let absolute = |name| env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
        let cache = absolute("XDG_CACHE_HOME").or_else(|| Some(absolute("HOME")?.join(".cache")));
        Self(cache.map_or_else(|| fallback.to_owned(), |cache| cache.join("ichor")).join("images"))
    }

    /// The error is a reason, for people.
    pub async fn fetch(&self, source: &Source, meter: &Meter) -> Result<LocalImage, String> {
        let path = |ending| self.0.join(&source.id).with_extension(ending);
        let (lock_path, downloaded, unpacked) = (path("lock"), path("download"), path("image"));
        fs::create_dir_all(&self.0).map_err(failed(&self.0))?;
        let lock = File::create(&lock_path).map_err(failed(&lock_path))?;
        meter.set("waiting for another run", 0, None);
        let lock = blocking(move || lock.lock().map(|()| lock).map_err(failed(&lock_path))).await?;
        let original = match &source.location {
            _ if unpacked.exists() => unpacked.clone(),
            ImageLocation::File { path, .. } => path.clone(),
            ImageLocation::Url(_) if downloaded.exists() => downloaded.clone(),
            ImageLocation::Url(url) => {
                let is_public = source.to_string() == *url;
                download::download(url, is_public, &downloaded, meter).await.map(|()| downloaded.clone())?
            }
        };
        let (meter, is_iso) = (meter.clone(), source.is_iso);
        blocking(move || {
            let image = unpack::unpack(&original, &unpacked, &meter).and_then(|path| {
                let (format, size, length) = unpack::examine(&path, is_iso)?;
                Ok(LocalImage { path, length, format, size, _lock: lock })
            });
            // Keep only the usable image: an invalid file would mislead the next run, and an unpacked download is
            // redundant.
            let kept = image.as_ref().ok().map(|image| &image.path);
            for path in [&downloaded, &unpacked].into_iter().filter(|path| Some(*path) != kept) {
                let _ = fs::remove_file(path);
            }
            image
        })
        .await
    }
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T, String> + Send + 'static) -> Result<T, String> {
    tokio::task::spawn_blocking(work).await.map_err(|error| error.to_string())?
}

fn failed<E: std::error::Error>(path: &Path) -> impl Fn(E) -> String + use<E> {
    let path = path.display().to_string();
    move |error| format!("{path}: {}", describe(&error))
}
