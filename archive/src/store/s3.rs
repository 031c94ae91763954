//! An archive under a prefix of an S3 bucket.
//!
//! Small files are swapped with conditional writes (`If-None-Match` and `If-Match`). Each file of a trace is one
//! request, never a multipart upload, whose remains no listing would show.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::Write;
use std::iter::successors;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures_util::{StreamExt, TryFutureExt, TryStreamExt, stream};
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey};
use object_store::path::Path as Key;
use object_store::{
    ClientConfigKey, Error, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode, RetryConfig, UpdateVersion,
};
use tokio::runtime::Runtime;

use super::{Life, Store, Stored, check_size};
use crate::{HEADER, PENDING, name};

/// How many files of one trace are on their way at once.
const TRANSFERS: usize = 8;
/// Longer than a request's timeout, so that one that times out is sent again. A retry keeps its signature, which S3
/// honours for this long.
const RETRY_WINDOW: Duration = Duration::from_secs(15 * 60);

pub struct S3 {
    client: AmazonS3,
    root: Key,
    runtime: Runtime,
}

/// Without any of these, the client would ask the cloud's metadata address, though the user never named it.
fn has_credentials(builder: &AmazonS3Builder) -> bool {
    use AmazonS3ConfigKey::*;
    let ways: [&[_]; 5] = [
        &[AccessKeyId],
        &[WebIdentityTokenFile, RoleArn],
        &[ContainerCredentialsRelativeUri],
        &[ContainerCredentialsFullUri, ContainerAuthorizationTokenFile],
        &[MetadataEndpoint],
    ];
    ways.iter().any(|keys| keys.iter().all(|key| builder.get_config_value(key).is_some()))
        || builder.get_config_value(&SkipSignature).is_some_and(|skip| skip == "true")
}

impl S3 {
    /// `location` is what follows `s3://`.
    pub fn new(location: &str) -> Result<Self> {
        let (bucket, prefix) = location.split_once('/').unwrap_or((location, ""));
        let is_bucket =
            !bucket.is_empty() && bucket.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
        ensure!(is_bucket, "s3://{location} does not begin with a bucket's name. Give s3://BUCKET/PREFIX.");
        let root = Key::parse(prefix).with_context(|| format!("s3://{location} has no valid prefix"))?;

        let retry = RetryConfig { max_retries: 5, retry_timeout: RETRY_WINDOW, ..RetryConfig::default() };
        let mut builder = AmazonS3Builder::from_env().with_bucket_name(bucket).with_retry(retry);
        ensure!(
            has_credentials(&builder),
            "s3://{location} needs credentials. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY; or \
             AWS_METADATA_ENDPOINT, to use this cloud machine's role; or AWS_SKIP_SIGNATURE=true for a public bucket."
        );
        let endpoints = [AmazonS3ConfigKey::S3Endpoint, AmazonS3ConfigKey::Endpoint];
        if let Some(endpoint) = endpoints.iter().find_map(|key| builder.get_config_value(key)) {
            let is_url = endpoint.starts_with("http://") || endpoint.starts_with("https://");
            ensure!(
                is_url && !endpoint.contains(' '),
                "AWS_ENDPOINT_URL must be a URL, such as https://HOST:PORT"
            );
            builder = builder.with_allow_http(endpoint.starts_with("http://"));
        }
        if std::env::var_os("AWS_TIMEOUT").is_none() {
            builder = builder.with_config(AmazonS3ConfigKey::Client(ClientConfigKey::Timeout), "5m");
        }
        Ok(Self { client: builder.build()?, root, runtime: Runtime::new()? })
    }

    fn key(&self, key: &str) -> Result<Key> {
        Ok(Key::parse(if self.root.is_root() { key.into() } else { format!("{}/{key}", self.root) })?)
    }

    /// Runs requests to their end. Each of the client's errors quotes its cause, so a chain of them is cut short.
    fn wait<T>(&self, requests: impl Future<Output = Result<T>>) -> Result<T> {
        self.runtime.block_on(requests).map_err(|error| {
            if !error.is::<Error>() {
                return error;
            }
            let [outer, cause] = [error.to_string(), error.root_cause().to_string()]
                .map(|text| text.split_whitespace().collect::<Vec<_>>().join(" "));
            if outer.contains(&cause) { anyhow!(outer) } else { anyhow!("{outer}: {cause}") }
        })
    }

    /// Every object under a prefix, with its path from there. Those that other tools make for folders are left out.
    fn objects(&self, prefix: &str) -> Result<Vec<(String, ObjectMeta)>> {
        let prefix = self.key(prefix)?;
        let objects: Vec<ObjectMeta> = self.wait(self.client.list(Some(&prefix)).err_into().try_collect())?;
        let ancestors = |object: &ObjectMeta| successors(object.location.parent(), Key::parent);
        let (start, folders) =
            (format!("{prefix}/"), objects.iter().flat_map(ancestors).collect::<HashSet<_>>());
        let relative =
            |object: ObjectMeta| Some((object.location.as_ref().strip_prefix(&start)?.into(), object));
        Ok(objects
            .into_iter()
            .filter(|object| !folders.contains(&object.location))
            .filter_map(relative)
            .collect())
    }

    fn transfer(&self, jobs: impl Iterator<Item = impl Future<Output = Result<()>>>) -> Result<()> {
        self.wait(stream::iter(jobs).buffer_unordered(TRANSFERS).try_collect())
    }

    /// Says whether the condition held.
    fn put(&self, key: &str, mode: PutMode, bytes: Vec<u8>) -> Result<bool> {
        self.wait(async {
            match self.client.put_opts(&self.key(key)?, bytes.into(), mode.into()).await {
                Err(Error::AlreadyExists { .. } | Error::Precondition { .. }) => Ok(false),
                result => Ok(result.map(|_| true)?),
            }
        })
    }
}

impl Store for S3 {
    fn read(&self, key: &str) -> Result<Option<Stored>> {
        self.wait(async {
            let object = match self.client.get(&self.key(key)?).await {
                Err(Error::NotFound { .. }) => return Ok(None),
                object => object?,
            };
            check_size(key, object.meta.size)?;
            let e_tag = object.meta.e_tag.clone();
            Ok(Some(Stored { bytes: object.bytes().await?.into(), e_tag }))
        })
    }

    fn create(&self, header: Vec<u8>) -> Result<()> {
        self.put(HEADER, PutMode::Create, header).map(drop)
    }

    fn swap(&self, key: &str, seen: Option<&Stored>, bytes: Vec<u8>) -> Result<bool> {
        let update =
            |seen: &Stored| PutMode::Update(UpdateVersion { e_tag: seen.e_tag.clone(), version: None });
        // A request that was sent again, because its answer was lost, finds its own write in the way.
        Ok(self.put(key, seen.map_or(PutMode::Create, update), bytes.clone())?
            || self.read(key)?.is_some_and(|now| now.bytes == bytes))
    }

    fn delete(&self, key: &str) -> Result<()> {
        self.wait(async {
            match self.client.delete(&self.key(key)?).await {
                Err(Error::NotFound { .. }) => Ok(()),
                result => Ok(result?),
            }
        })
    }

    fn clear(&self, prefix: &str) -> Result<()> {
        let keys = stream::iter(self.objects(prefix)?).map(|(_, object)| Ok(object.location));
        self.wait(self.client.delete_stream(keys.boxed()).map_ok(drop).err_into().try_collect())
    }

    fn files(&self, prefix: &str) -> Result<Vec<String>> {
        Ok(self
            .objects(prefix)?
            .into_iter()
            .map(|object| object.0)
            .filter(|file| name::is_path(file))
            .collect())
    }

    fn children(&self, prefix: &str) -> Result<Vec<String>> {
        let prefix = self.key(prefix)?;
        let list = self.wait(self.client.list_with_delimiter(Some(&prefix)).err_into())?;
        let keys = list.common_prefixes.iter().chain(list.objects.iter().map(|object| &object.location));
        // A console's "folder" is an object with the prefix for its key.
        let names = keys.filter(|key| **key != prefix).filter_map(Key::filename);
        Ok(names.filter(|child| name::is_path(child)).map(String::from).collect())
    }

    fn upload(&self, folder: &Path, files: &[&str], prefix: &str) -> Result<()> {
        self.transfer(files.iter().map(|file| async move {
            let bytes =
                fs::read(folder.join(file)).with_context(|| format!("cannot read the trace's {file}"))?;
            Ok(self.client.put(&self.key(&format!("{prefix}/{file}"))?, bytes.into()).await.map(drop)?)
        }))
    }

    fn download(&self, prefix: &str, folder: &Path) -> Result<()> {
        self.transfer(self.files(prefix)?.into_iter().map(|file| async move {
            let mut pieces = match self.client.get(&self.key(&format!("{prefix}/{file}"))?).await {
                // The checksum will miss it.
                Err(Error::NotFound { .. }) => return Ok(()),
                object => object?.into_stream(),
            };
            let context = || format!("cannot save {file} in {}", folder.display());
            let mut copy = warptrace_draft::create_within(folder, &file).with_context(context)?;
            while let Some(piece) = pieces.try_next().await? {
                copy.write_all(&piece).with_context(context)?;
            }
            Ok(())
        }))
    }

    fn folder(&self, _: &str) -> Result<Option<PathBuf>> {
        Ok(None)
    }

    fn claim(&self, key: &str, bytes: Vec<u8>) -> Result<Option<File>> {
        self.put(key, PutMode::Create, bytes.clone())?;
        if self.put(key, PutMode::Create, bytes)? {
            self.delete(key).ok();
            bail!(
                "the server ignores conditional writes (If-None-Match), without which adds could overwrite each other"
            );
        }
        Ok(None)
    }

    /// The newest claim is the clock: a caller that is about to delete anything has just made one.
    fn claims(&self) -> Result<Vec<(String, Stored, Life)>> {
        let (objects, mut claims) = (self.objects(PENDING)?, Vec::new());
        let now = objects.iter().map(|(_, object)| object.last_modified).max().unwrap_or_default();
        for (id, object) in objects {
            let age = (now - object.last_modified).to_std().unwrap_or(Duration::ZERO);
            claims.extend(self.read(&format!("{PENDING}/{id}"))?.map(|stored| (id, stored, Life::Aged(age))));
        }
        Ok(claims)
    }

    fn spare_threads(&self) -> usize {
        8
    }
}
