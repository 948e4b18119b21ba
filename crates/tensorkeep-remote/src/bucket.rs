//! A prefix in S3, Google Cloud Storage or Azure, as a folder to read and a store to write.

use std::{sync::Arc, time::Duration};

use object_store::{
    BackoffConfig, ClientConfigKey, ListResult, ObjectStore, RetryConfig,
    aws::{AmazonS3Builder, AmazonS3ConfigKey},
    azure::{AzureConfigKey, MicrosoftAzureBuilder},
    gcp::{GoogleCloudStorageBuilder, GoogleConfigKey},
    multipart::MultipartStore,
    path::Path,
};
use tensorkeep_core::{
    base::{Result, invalid},
    io::{Folder, Window},
};

use super::{
    address::Address,
    connector::Connector,
    failure::{Failure, RETRIES, backoff},
    object,
    runtime::query,
    settings,
};

#[derive(Clone)]
pub(crate) struct Bucket {
    pub(crate) address: Address,
    pub(crate) multipart: Arc<dyn MultipartStore>,
}

impl Bucket {
    /// The root of the bucket in `bucket/key`, and the key. Each store's own variables give the rest.
    pub(crate) fn open<'a>(scheme: &str, place: &'a str) -> Result<(Self, &'a str)> {
        let (bucket, key) = place.split_once('/').unwrap_or((place, ""));
        if bucket.is_empty() || !bucket.bytes().all(|c| c.is_ascii_alphanumeric() || b"-_.".contains(&c)) {
            return Err(invalid!("a place in a bucket is {scheme}://bucket/key"));
        }
        let url = format!("{scheme}://{bucket}");
        macro_rules! connect {
            ($builder:ty, $key:ident, $credentials:literal) => {{
                let mut builder = <$builder>::from_env().with_url(&url).with_retry(retries());
                for (key, value) in client_settings() {
                    builder = builder.with_config($key::Client(key), value);
                }
                let built = builder.with_http_connector(Connector).build();
                let store = Arc::new(built.map_err(|error| Failure::of_bucket(&error, $credentials))?);
                (store.clone() as Arc<dyn ObjectStore>, store as Arc<dyn MultipartStore>, $credentials)
            }};
        }
        let (store, multipart, credentials) = match scheme {
            "s3" => connect!(
                AmazonS3Builder,
                AmazonS3ConfigKey,
                "check `AWS_ACCESS_KEY_ID`, `AWS_SECRET_ACCESS_KEY`, `AWS_REGION` and the bucket's policy"
            ),
            "gs" => connect!(
                GoogleCloudStorageBuilder,
                GoogleConfigKey,
                "check `GOOGLE_APPLICATION_CREDENTIALS` and the bucket's permissions"
            ),
            _ => connect!(
                MicrosoftAzureBuilder,
                AzureConfigKey,
                "check `AZURE_STORAGE_ACCOUNT_NAME`, its key and the container's permissions"
            ),
        };
        let address = Address { store, path: Path::default(), name: url, credentials };
        Ok((Self { address, multipart }, key.trim_end_matches('/')))
    }

    pub(crate) fn below(&self, path: &str) -> Result<Self> {
        Ok(Self { address: self.address.below(path)?, ..self.clone() })
    }

    fn listing(&self) -> Result<Arc<ListResult>> {
        let address = self.address.clone();
        query(async move {
            let listing = address.store.list_with_delimiter(Some(&address.path)).await;
            listing.map(Arc::new).map_err(|error| address.translate(error))
        })
    }
}

fn client_settings() -> [(ClientConfigKey, String); 3] {
    let seconds = settings::timeout().as_secs();
    [
        // An endpoint that is given as http:// is meant so.
        (ClientConfigKey::AllowHttp, "true".into()),
        (ClientConfigKey::ConnectTimeout, format!("{seconds}s")),
        // Sending a part looks like silence, so a whole request gets a deadline instead.
        (ClientConfigKey::Timeout, format!("{}s", 4 * seconds)),
    ]
}

fn retries() -> RetryConfig {
    let backoff = BackoffConfig { init_backoff: backoff(0), max_backoff: Duration::from_secs(10), base: 3.0 };
    RetryConfig { backoff, max_retries: RETRIES as usize, ..RetryConfig::default() }
}

impl Folder for Bucket {
    fn list(&self) -> Result<Vec<String>> {
        Ok(self.listing()?.objects.iter().filter_map(|object| object.location.filename()).map(String::from).collect())
    }

    fn subfolders(&self) -> Result<Vec<String>> {
        Ok(self.listing()?.common_prefixes.iter().filter_map(Path::filename).map(String::from).collect())
    }

    fn child(&self, name: &str) -> Result<Box<dyn Folder>> {
        Ok(Box::new(self.below(name)?))
    }

    fn open(&self, path: &str) -> Result<Option<Window>> {
        let address = self.address.below(path)?;
        let name = address.name.clone();
        object::open(address, name)
    }

    fn can_be_saved_to(&self) -> bool {
        true
    }
}
