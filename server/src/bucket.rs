//! The file history's packs in an S3 bucket. Its address and credentials come from the usual `AWS_*` variables.

use std::{fmt, ops::Range, time::Duration};

use anyhow::Context;
use async_trait::async_trait;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use lifeboat_history::{Objects, PackId, SpaceId};
use lifeboat_protocol::{Code, Error, Result};
use object_store::{
    GetOptions, ObjectStore, ObjectStoreExt, RetryConfig,
    aws::{AmazonS3, AmazonS3Builder},
    path::Path,
};

/// A save that fails is tried again by itself, and says so meanwhile. So the client gives up soon.
const RETRIES: usize = 2;
const RETRY_TIME: Duration = Duration::from_secs(10);
const DELETIONS_AT_ONCE: usize = 16;

pub struct Bucket {
    url: String,
    prefix: Path,
    client: AmazonS3,
}

impl Bucket {
    pub fn new(url: &str) -> anyhow::Result<Self> {
        let is_plain =
            |url: &reqwest::Url| url.username().is_empty() && url.password().is_none() && url.query().is_none();
        let form = "[history] url must be s3://bucket/prefix, with credentials in the AWS_* variables";
        let parsed = reqwest::Url::parse(url).ok().filter(is_plain).context(form)?;
        let retry = RetryConfig { max_retries: RETRIES, retry_timeout: RETRY_TIME, ..RetryConfig::default() };
        let builder = AmazonS3Builder::from_env().with_bucket_name(parsed.host_str().context(form)?).with_retry(retry);
        let client = builder.build().context("[history] url: the AWS_* variables make no sense")?;
        Ok(Self { url: url.to_owned(), prefix: Path::from_url_path(parsed.path()).context(form)?, client })
    }

    fn path(&self, name: impl fmt::Display) -> Path {
        self.prefix.parts().chain(Path::from(name.to_string()).parts()).collect()
    }

    fn failed(&self, error: object_store::Error) -> Error {
        Code::HistoryUnavailable.because(format!("the history in {self}: {:.300}", error.to_string()))
    }
}

impl fmt::Display for Bucket {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.url)
    }
}

#[async_trait]
impl Objects for Bucket {
    async fn put(&self, pack: PackId, bytes: Bytes) -> Result<()> {
        self.client.put(&self.path(pack), bytes.into()).await.map(drop).map_err(|error| self.failed(error))
    }

    async fn get(&self, pack: PackId, range: Option<Range<u64>>) -> Result<Option<Bytes>> {
        let options = GetOptions { range: range.map(Into::into), ..GetOptions::default() };
        match self.client.get_opts(&self.path(pack), options).await {
            // A missing bucket gives the same answer, and proves nothing of the pack.
            Err(object_store::Error::NotFound { .. }) => self.list(pack.space).await.map(|_| None),
            Err(error) => Err(self.failed(error)),
            Ok(found) => found.bytes().await.map(Some).map_err(|error| self.failed(error)),
        }
    }

    async fn list(&self, space: SpaceId) -> Result<Vec<PackId>> {
        let found: Vec<_> =
            self.client.list(Some(&self.path(space))).try_collect().await.map_err(|error| self.failed(error))?;
        Ok(found.iter().filter_map(|object| PackId::named(space, object.location.filename()?)).collect())
    }

    async fn delete(&self, pack: PackId) -> Result<()> {
        match self.client.delete(&self.path(pack)).await {
            Ok(()) | Err(object_store::Error::NotFound { .. }) => Ok(()),
            Err(error) => Err(self.failed(error)),
        }
    }

    async fn delete_space(&self, space: SpaceId) -> Result<()> {
        let deletions = stream::iter(self.list(space).await?).map(|pack| self.delete(pack));
        deletions.buffer_unordered(DELETIONS_AT_ONCE).try_collect().await
    }
}
