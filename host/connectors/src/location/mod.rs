//! A folder on this machine or a prefix in an object store, and the store that opens it.

mod http;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use object_store::aws::AmazonS3Builder;
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::local::LocalFileSystem;
use object_store::prefix::PrefixStore;
use object_store::{ObjectStore, RetryConfig};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tidemill_core::error::At;
use tidemill_core::{Error, Result};
use tidemill_storage::Store;
use url::Url;

use self::http::Connector;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Location {
    Local(PathBuf),
    Remote(Remote),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Remote {
    scheme: String,
    bucket: String,
    /// The key as the user wrote it, with no slash at either end. As in the stores' own tools, nothing is escaped.
    pub(crate) key: String,
}

impl Location {
    /// Reads a URL, or a path that starts from `base`.
    pub fn parse(base: &Path, text: &str) -> Result<Self, String> {
        let Some((scheme, rest)) = text.split_once("://") else { return Ok(Self::Local(base.join(text))) };
        let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
        match scheme {
            "file" => Url::parse(text)
                .ok()
                .and_then(|url| url.to_file_path().ok())
                .map(Self::Local)
                .ok_or("write a `file:///` URL, with three slashes".into()),
            "s3" | "gs" | "az" if bucket.is_empty() || bucket.contains(['@', ':', '*', '?']) => {
                Err(format!("write `{scheme}://BUCKET/PATH`; keys and the server's address come from the environment"))
            }
            "s3" | "gs" | "az" => {
                let key = object_store::path::Path::parse(key).map_err(|error| error.to_string())?.into();
                Ok(Self::Remote(Remote { scheme: scheme.into(), bucket: bucket.into(), key }))
            }
            _ => Err(format!("`{scheme}://` is not supported; give a path, or an `s3://`, `gs://` or `az://` URL")),
        }
    }

    pub fn is_remote(&self) -> bool {
        matches!(self, Self::Remote(_))
    }

    #[must_use]
    pub fn join(&self, name: &str) -> Self {
        match self {
            Self::Local(folder) => Self::Local(folder.join(name)),
            Self::Remote(remote) => Self::Remote(Remote {
                key: format!("{}/{name}", remote.key).trim_matches('/').into(),
                ..remote.clone()
            }),
        }
    }

    /// The folder above this one, if this is named like a partition, as `day=1` is.
    pub fn above_partition(&self) -> Option<Self> {
        match self {
            Self::Local(folder) => {
                let is_partition = folder.file_name()?.to_string_lossy().contains('=');
                folder.parent().filter(|_| is_partition).map(|above| Self::Local(above.into()))
            }
            Self::Remote(remote) => {
                let (above, name) = remote.key.rsplit_once('/').unwrap_or(("", &remote.key));
                name.contains('=').then(|| Self::Remote(Remote { key: above.into(), ..remote.clone() }))
            }
        }
    }

    /// The same location, in a form that a process with another working folder can use.
    pub fn absolute(&self) -> Result<Self> {
        match self {
            Self::Local(folder) => std::path::absolute(folder).at(self).map(Self::Local),
            Self::Remote(_) => Ok(self.clone()),
        }
    }

    /// False only for a local folder that `open` would have to create.
    pub fn exists(&self) -> bool {
        !matches!(self, Self::Local(folder) if !folder.is_dir())
    }

    /// Creates a local folder if need be.
    pub fn open(&self) -> Result<Store> {
        match self {
            Self::Local(folder) => {
                // The library syncs only the folders that it creates.
                let missing: Vec<_> = folder.ancestors().take_while(|part| !part.join(".").exists()).collect();
                std::fs::create_dir_all(folder).at(self)?;
                missing.into_iter().try_for_each(|made| crate::local::sync_folder(&made.join("..")))?;
                let local = LocalFileSystem::new_with_prefix(folder).at(self)?.with_fsync(true);
                Ok(Store::local(Arc::new(local), folder))
            }
            Self::Remote(remote) => {
                let prefix = object_store::path::Path::parse(&remote.key).at(self)?;
                Ok(Store::remote(Arc::new(PrefixStore::new(remote.bucket()?, prefix)), self.to_string()))
            }
        }
    }
}

impl Remote {
    pub(crate) fn root(&self) -> String {
        format!("{}://{}", self.scheme, self.bucket)
    }

    /// The process has one client for each bucket. A new one takes a tenth of a second to load its CA certificates.
    pub(crate) fn bucket(&self) -> Result<Arc<dyn ObjectStore>> {
        static CLIENTS: Mutex<BTreeMap<String, Arc<dyn ObjectStore>>> = Mutex::new(BTreeMap::new());
        match CLIENTS.lock().entry(self.root()) {
            Entry::Occupied(known) => Ok(known.get().clone()),
            Entry::Vacant(new) => Ok(new.insert(self.connect()?).clone()),
        }
    }

    fn connect(&self) -> Result<Arc<dyn ObjectStore>> {
        // By default `object_store` retries silently for minutes. The job has its own retries, which it reports.
        let retry = RetryConfig { max_retries: 3, retry_timeout: Duration::from_secs(5), ..RetryConfig::default() };
        fn shared(store: impl ObjectStore) -> Arc<dyn ObjectStore> {
            Arc::new(store)
        }
        self.check_plain_http()?;
        let root = self.root();
        let built = match self.scheme.as_str() {
            // A refusal inside the answer to a bulk delete would look like an outage.
            "s3" => AmazonS3Builder::from_env()
                .with_url(&root)
                .with_retry(retry)
                .with_http_connector(Connector)
                .with_disable_bulk_delete(true)
                .build()
                .map(shared),
            "gs" => GoogleCloudStorageBuilder::from_env()
                .with_url(&root)
                .with_retry(retry)
                .with_http_connector(Connector)
                .build()
                .map(shared),
            _ => MicrosoftAzureBuilder::from_env()
                .with_url(&root)
                .with_retry(retry)
                .with_http_connector(Connector)
                .build()
                .map(shared),
        };
        built.map_err(|error| Error::io(root, format!("{error}; the store's usual environment variables configure it")))
    }

    /// The library would fail each request with an error that looks like an outage.
    fn check_plain_http(&self) -> Result<()> {
        let (endpoints, allowing): (&[&str], _) = match self.scheme.as_str() {
            "s3" => (&["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"], "AWS_ALLOW_HTTP"),
            "az" => (&["AZURE_STORAGE_ENDPOINT", "AZURE_ENDPOINT"], "AZURE_ALLOW_HTTP"),
            _ => return Ok(()),
        };
        let is_plain = endpoints.iter().flat_map(std::env::var).any(|url| url.starts_with("http://"));
        if is_plain && std::env::var_os(allowing).is_none() {
            return Err(Error::io(
                self.root(),
                format!("its endpoint is plain HTTP; use HTTPS, or set {allowing}=true"),
            ));
        }
        Ok(())
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local(folder) => folder.display().fmt(f),
            Self::Remote(remote) => write!(f, "{}/{}", remote.root(), remote.key),
        }
    }
}
