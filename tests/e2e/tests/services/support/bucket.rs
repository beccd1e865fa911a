//! A prefix of the S3 bucket that belongs to one test, and jobs that can reach it.

use std::fmt::Display;

use futures::TryStreamExt;
use object_store::aws::{AmazonS3, AmazonS3Builder, AwsAuthorizer, AwsCredential};
use object_store::client::{HttpClient, HttpRequest, HttpRequestBody};
use object_store::prefix::PrefixStore;
use object_store::{ObjectStore, ObjectStoreExt};
use tidemill_e2e::{Checkpoint, Job, Value, parse_rows};

use super::{Proxy, RUNTIME, Server, address, unique_name, variable};

const NAME: &str = "tidemill";

pub struct Bucket {
    pub secret: String,
    address: String,
    prefix: String,
    store: PrefixStore<AmazonS3>,
}

impl Bucket {
    pub fn new() -> Self {
        Self::at(address("AWS_ENDPOINT_URL"), variable("AWS_SECRET_ACCESS_KEY"), unique_name())
    }

    /// A bucket on a server that no other test uses, so its prefix need not be unique.
    pub fn on(server: &Server) -> Self {
        let address = server.variable("AWS_ENDPOINT_URL").replace("http://", "");
        Self::at(address, server.variable("AWS_SECRET_ACCESS_KEY"), "own".into())
    }

    fn at(address: String, secret: String, prefix: String) -> Self {
        let builder = AmazonS3Builder::new().with_endpoint(format!("http://{address}")).with_allow_http(true);
        let store = builder.with_bucket_name(NAME).with_access_key_id(NAME).with_secret_access_key(&secret).build();
        Self { secret, address, store: PrefixStore::new(store.unwrap(), prefix.as_str()), prefix }
    }

    pub fn proxy(&self) -> Proxy {
        Proxy::http(&self.address)
    }

    pub fn url(&self, path: &str) -> String {
        format!("s3://{NAME}/{}/{path}", self.prefix)
    }

    /// The `path = ...` line of a source or a sink.
    pub fn line(&self, path: &str) -> String {
        format!("path = {:?}", self.url(path))
    }

    /// The line that puts checkpoints under `checkpoints`.
    pub fn checkpoints(&self) -> String {
        format!("url = {:?}", self.url("checkpoints"))
    }

    pub fn job(&self, pipeline: impl Display) -> Job {
        self.job_at(&self.address, pipeline)
    }

    pub fn address(&self) -> &str {
        &self.address
    }

    pub fn job_through(&self, proxy: &Proxy, pipeline: impl Display) -> Job {
        self.job_at(&proxy.address, pipeline)
    }

    /// The job always gets a test endpoint and keys, and none of the user's settings, so it contacts no other host.
    pub fn job_at(&self, address: &str, pipeline: impl Display) -> Job {
        let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
        let users = names.filter(|name| name.starts_with("AWS_") || name.to_lowercase().ends_with("_proxy"));
        users
            .fold(Job::new(pipeline), |job, name| job.with_variable(&name, None))
            .with_variable("AWS_ENDPOINT_URL", Some(&format!("http://{address}")))
            .with_variable("AWS_ALLOW_HTTP", Some("true"))
            .with_variable("AWS_REGION", Some("us-east-1"))
            .with_variable("AWS_ACCESS_KEY_ID", Some(NAME))
            .with_variable("AWS_SECRET_ACCESS_KEY", Some(&self.secret))
    }

    pub fn put(&self, path: &str, bytes: impl Into<Vec<u8>>) {
        RUNTIME.block_on(self.store.put(&exactly(path), bytes.into().into())).unwrap();
    }

    /// Makes a folder as a console does: an empty object whose key ends in `/`, which `object_store` cannot name.
    pub fn make_folder(&self, path: &str) {
        let mut request = HttpRequest::new(HttpRequestBody::empty());
        *request.method_mut() = reqwest::Method::PUT;
        *request.uri_mut() = format!("http://{}/{NAME}/{}/{path}/", self.address, self.prefix).parse().unwrap();
        request.headers_mut().insert("content-length", 0.into());
        let keys = AwsCredential { key_id: NAME.into(), secret_key: self.secret.clone(), token: None };
        AwsAuthorizer::new(&keys, "s3", "us-east-1").try_authorize(&mut request, None).unwrap();
        let client = HttpClient::new(reqwest::Client::builder().no_proxy().build().unwrap());
        assert_eq!(RUNTIME.block_on(client.execute(request)).unwrap().status(), 200);
    }

    pub fn get(&self, path: &str) -> Option<Vec<u8>> {
        match RUNTIME.block_on(async { self.store.get(&exactly(path)).await?.bytes().await }) {
            Err(object_store::Error::NotFound { .. }) => None,
            bytes => Some(bytes.unwrap().into()),
        }
    }

    pub fn delete(&self, path: &str) {
        RUNTIME.block_on(self.store.delete(&exactly(path))).unwrap();
    }

    /// Every object under a folder, sorted.
    pub fn list(&self, folder: &str) -> Vec<String> {
        let paths = self.store.list(Some(&exactly(folder))).map_ok(|found| found.location.to_string());
        let mut paths: Vec<_> = RUNTIME.block_on(paths.try_collect()).unwrap();
        paths.sort();
        paths
    }

    /// The parts that a folder sink has written, in the order of their names.
    pub fn parts(&self, folder: &str) -> Vec<String> {
        let paths = self.list(folder).into_iter().filter(|path| path.contains("/part-"));
        paths.map(|path| String::from_utf8(self.get(&path).unwrap()).unwrap()).collect()
    }

    pub fn rows(&self, folder: &str) -> Vec<Value> {
        parse_rows(&self.parts(folder).concat())
    }

    /// The last checkpoint committed under `checkpoints`.
    pub fn checkpoint(&self) -> Option<Checkpoint> {
        loop {
            let file = self.list("checkpoints/task-0/manifests").pop()?;
            if let Some(bytes) = self.get(&file) {
                let manifest = serde_json::from_slice::<Value>(&bytes).unwrap()["manifest"].take();
                return Some(Checkpoint { file, manifest });
            }
        }
    }

    /// How many input records the last checkpoint covers.
    pub fn committed(&self) -> u64 {
        self.checkpoint().map_or(0, |checkpoint| checkpoint.read())
    }
}

/// Does no escaping, so that the key is the one that other tools would show.
fn exactly(path: &str) -> object_store::path::Path {
    object_store::path::Path::parse(path).unwrap()
}
