//! Snapshots in an S3 bucket.

use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::digest::{Context, SHA256};
use futures::TryStreamExt;
use ichor_log::{Call, Peer, describe};
use ichor_sops::Label;
use ichor_spec::BucketPath;
use ichor_yaml::Diagnostic;
use object_store::aws::AmazonS3Builder;
use object_store::path::Path as Key;
use object_store::{ClientOptions, ObjectStore, ObjectStoreExt, RetryConfig};

use crate::files::cannot_write;
use crate::rules::BUCKET_FAILED;

/// The size of each part of an upload. S3 takes 10,000 parts, and none but the last may be under 5 MiB.
const PART: u64 = 8 << 20;
/// More than the header of an age file with hundreds of recipients.
const HEADER: u64 = 256 << 10;
/// One of these says where the keys come from. Without any, the library would ask EC2's metadata service, and take
/// minutes to fail on every other machine.
const KEY_SOURCES: [&str; 5] = [
    "AWS_ACCESS_KEY_ID",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    "AWS_METADATA_ENDPOINT",
];

pub struct Bucket {
    store: Arc<dyn ObjectStore>,
    name: String,
}

impl Bucket {
    /// This connects to nothing yet.
    pub fn open(name: &str) -> Result<Self, Diagnostic> {
        if KEY_SOURCES.iter().all(|name| std::env::var_os(name).is_none_or(|value| value.is_empty())) {
            return Err(BUCKET_FAILED.finding(format!("there are no keys for s3://{name}")).help(
                "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY; for another server than AWS, also AWS_ENDPOINT_URL",
            ));
        }
        for name in ["AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"] {
            let mut value = ichor_yaml::Node::from(std::env::var(name).unwrap_or_default());
            value.mark_secret();
            ichor_secrecy::remember(&value);
        }
        // The endpoint's own scheme decides. A snapshot is encrypted, and a request is only signed with the key.
        let options = ClientOptions::new().with_allow_http(true).with_timeout(Duration::from_secs(30 * 60));
        let retry = RetryConfig { max_retries: 4, retry_timeout: Duration::from_secs(60), ..RetryConfig::default() };
        let builder = AmazonS3Builder::from_env().with_bucket_name(name).with_client_options(options).with_retry(retry);
        let store = builder.build().map_err(|error| failed("use", name, "", &error))?;
        Ok(Self { store: Arc::new(store), name: name.to_owned() })
    }

    pub fn url(&self, path: &str) -> BucketPath {
        BucketPath { bucket: self.name.clone(), path: path.to_owned() }
    }

    fn key(&self, path: &str) -> Result<Key, Diagnostic> {
        Key::parse(path).map_err(|error| failed("use", &self.name, path, &error.into()))
    }

    /// Logs one operation, which may take several requests.
    async fn logged<T>(
        &self,
        verb: &str,
        path: &str,
        operation: impl Future<Output = object_store::Result<T>>,
    ) -> object_store::Result<T> {
        let call = Call::start(Peer::Http, format!("{verb} {}", self.url(path)));
        let result = operation.await;
        call.end_with(&result.as_ref().map_err(reason));
        result
    }

    pub async fn exists(&self, path: &str) -> Result<bool, Diagnostic> {
        match self.logged("look for", path, self.store.head(&self.key(path)?)).await {
            Ok(_) => Ok(true),
            Err(object_store::Error::NotFound { .. }) => Ok(false),
            Err(error) => Err(failed("read", &self.name, path, &error)),
        }
    }

    /// The paths of the objects directly under the prefix.
    pub async fn list(&self, prefix: &str) -> Result<Vec<String>, Diagnostic> {
        let listed = self.logged("list", prefix, self.store.list_with_delimiter(Some(&self.key(prefix)?))).await;
        let listed = listed.map_err(|error| failed("list", &self.name, prefix, &error))?;
        Ok(listed.objects.into_iter().map(|object| object.location.to_string()).collect())
    }

    /// Uploads the file, and reads it back. An upload that is cut short leaves no object.
    pub async fn upload(&self, file: &Path, path: &str) -> Result<(), Diagnostic> {
        let (key, fail) = (self.key(path)?, |error| failed("upload", &self.name, path, &error));
        let mut input = File::open(file).map_err(|error| cannot_write(file, &error))?;
        let mut sent = Context::new(&SHA256);
        let mut upload = self.logged("begin to upload", path, self.store.put_multipart(&key)).await.map_err(fail)?;
        let parts = async {
            loop {
                let mut part = Vec::new();
                if (&mut input).take(PART).read_to_end(&mut part).map_err(|error| cannot_write(file, &error))? == 0 {
                    return self.logged("finish uploading", path, upload.complete()).await.map_err(fail);
                }
                sent.update(&part);
                self.logged("upload a part of", path, upload.put_part(part.into())).await.map_err(fail)?;
            }
        };
        if let Err(finding) = parts.await {
            let _ = self.logged("stop uploading", path, upload.abort()).await;
            return Err(finding);
        }

        let mut stored = Context::new(&SHA256);
        self.read(path, |bytes| {
            stored.update(bytes);
            Ok(())
        })
        .await?;
        if stored.finish().as_ref() != sent.finish().as_ref() {
            // A damaged object would be taken for the newest snapshot.
            let _ = self.delete(path).await;
            let finding = BUCKET_FAILED.finding(format!("{} was not stored as it was sent", self.url(path)));
            return Err(finding.help("check the server's disks and any proxy in between, and run the command again"));
        }
        Ok(())
    }

    pub async fn download(&self, path: &str, file: &Path) -> Result<(), Diagnostic> {
        let mut output = File::create(file).map_err(|error| cannot_write(file, &error))?;
        self.read(path, |bytes| output.write_all(bytes).map_err(|error| cannot_write(file, &error))).await
    }

    async fn read(&self, path: &str, mut take: impl FnMut(&[u8]) -> Result<(), Diagnostic>) -> Result<(), Diagnostic> {
        let fail = |error| failed("read", &self.name, path, &error);
        let mut stream = self.logged("read", path, self.store.get(&self.key(path)?)).await.map_err(fail)?.into_stream();
        while let Some(bytes) = stream.try_next().await.map_err(fail)? {
            take(&bytes)?;
        }
        Ok(())
    }

    /// `None` for an object that cannot be read, or that ichor did not write.
    pub async fn label(&self, path: &str) -> Option<Label> {
        let key = self.key(path).ok()?;
        let header = self.logged("read the header of", path, self.store.get_range(&key, 0..HEADER)).await.ok()?;
        ichor_sops::label_of(&header[..])
    }

    pub async fn delete(&self, path: &str) -> Result<(), Diagnostic> {
        let deleted = self.logged("delete", path, self.store.delete(&self.key(path)?)).await;
        deleted.map_err(|error| failed("delete", &self.name, path, &error))
    }
}

fn reason(error: &object_store::Error) -> String {
    ichor_secrecy::scrub_untrusted(&describe(error))
}

fn failed(verb: &str, bucket: &str, path: &str, error: &object_store::Error) -> Diagnostic {
    BUCKET_FAILED.finding(format!("cannot {verb} s3://{bucket}/{path}: {}", reason(error))).help(
        "check that the bucket exists, that the keys may list, read, write and delete there, and AWS_ENDPOINT_URL and \
         AWS_REGION",
    )
}
