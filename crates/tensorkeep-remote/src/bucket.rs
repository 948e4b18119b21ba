//! A prefix in S3, Google Cloud Storage or Azure, as a folder to read and a store to write.

use std::{sync::Arc, time::Duration};

use object_store::{
    BackoffConfig, ClientConfigKey, ListResult, ObjectStore, RetryConfig,
    aws::AmazonS3ConfigKey,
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
    aws,
    connector::Connector,
    failure::{Failure, RETRIES, backoff},
    object,
    runtime::query,
    settings,
};

const S3_CREDENTIALS: &str =
    "check `AWS_ACCESS_KEY_ID` and `AWS_SECRET_ACCESS_KEY`, or `AWS_PROFILE`, and the bucket's policy";
const GOOGLE_CREDENTIALS: &str = "check `GOOGLE_APPLICATION_CREDENTIALS` and the bucket's permissions";
const AZURE_CREDENTIALS: &str = "check `AZURE_STORAGE_ACCOUNT_NAME`, its key and the container's permissions";

#[derive(Clone)]
pub(crate) struct Bucket {
    pub(crate) address: Address,
    pub(crate) multipart: Arc<dyn MultipartStore>,
}

impl Bucket {
    /// Gives `first_use` the root of the bucket in `bucket/key`, and the key. Each store's own settings give the rest.
    ///
    /// If S3 answers that the bucket is in another region, `first_use` is run again there.
    pub(crate) fn open<T>(scheme: &str, place: &str, first_use: impl Fn(Self, &str) -> Result<T>) -> Result<T> {
        let (bucket, key) = place.split_once('/').unwrap_or((place, ""));
        if bucket.is_empty() || !bucket.bytes().all(|c| c.is_ascii_alphanumeric() || b"-_.".contains(&c)) {
            return Err(invalid!("a bucket's URL is {scheme}://bucket/key"));
        }
        let (url, key, connector) = (format!("{scheme}://{bucket}"), key.trim_end_matches('/'), Connector::default());
        macro_rules! connect {
            ($builder:expr, $key:ident, $credentials:expr) => {{
                let mut builder = $builder.with_url(&url).with_retry(retries());
                for (key, value) in client_settings() {
                    builder = builder.with_config($key::Client(key), value);
                }
                let built = builder.with_http_connector(connector.clone()).build();
                let store = Arc::new(built.map_err(|error| Failure::of_bucket(&error, $credentials))?);
                let address = Address {
                    store: store.clone(),
                    path: Path::default(),
                    name: url.clone(),
                    credentials: $credentials,
                };
                Self { address, multipart: store }
            }};
        }
        match scheme {
            "s3" => {
                let builder = aws::builder()?;
                let outcome = first_use(connect!(builder.clone(), AmazonS3ConfigKey, S3_CREDENTIALS), key);
                let tried = builder.get_config_value(&AmazonS3ConfigKey::Region);
                match connector.region().filter(|&region| Some(region) != tried.as_deref()) {
                    Some(region) => {
                        first_use(connect!(builder.with_region(region), AmazonS3ConfigKey, S3_CREDENTIALS), key)
                    }
                    None => outcome,
                }
            }
            "gs" => {
                first_use(connect!(GoogleCloudStorageBuilder::from_env(), GoogleConfigKey, GOOGLE_CREDENTIALS), key)
            }
            _ => first_use(connect!(MicrosoftAzureBuilder::from_env(), AzureConfigKey, AZURE_CREDENTIALS), key),
        }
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
