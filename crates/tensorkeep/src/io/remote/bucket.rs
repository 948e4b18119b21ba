//! A prefix in S3, Google Cloud Storage or Azure, as a folder to read and a store to write.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use object_store::{
    BackoffConfig, ClientConfigKey, ListResult, ObjectStore, ObjectStoreExt, RetryConfig,
    aws::{AmazonS3Builder, AmazonS3ConfigKey},
    azure::{AzureConfigKey, MicrosoftAzureBuilder},
    gcp::{GoogleCloudStorageBuilder, GoogleConfigKey},
    multipart::MultipartStore,
    path::Path,
};

use super::{
    address::Address,
    connector::Connector,
    failure::{Failure, RETRIES, backoff},
    lease::Lease,
    object,
    runtime::{query, run},
    settings,
    upload::Upload,
};
use crate::{
    base::{ErrorKind, Result, invalid},
    io::{Folder, Lock, NewFile, Store, Window},
};

#[derive(Clone)]
pub(crate) struct Bucket {
    address: Address,
    multipart: Arc<dyn MultipartStore>,
    /// Set once this holds the folder's lock. A writer that has lost it must write no more.
    lease: Arc<OnceLock<Arc<Lease>>>,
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
        Ok((Self { address, multipart, lease: Arc::default() }, key.trim_end_matches('/')))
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

    fn check_lease(&self) -> Result<()> {
        if self.lease.get().is_some_and(|lease| lease.is_lost()) { Err(ErrorKind::Locked.into()) } else { Ok(()) }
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

impl Store for Bucket {
    fn reader(&self) -> Result<Box<dyn Folder>> {
        Ok(Box::new(self.clone()))
    }

    fn create(&self, path: &str) -> Result<Box<dyn NewFile>> {
        self.check_lease()?;
        Ok(Box::new(Upload::new(self.address.below(path)?, self.multipart.clone())))
    }

    fn remove(&self, path: &str) -> Result<()> {
        self.check_lease()?;
        let address = self.address.below(path)?;
        run(async move {
            match address.store.delete(&address.path).await {
                Ok(()) | Err(object_store::Error::NotFound { .. }) => Ok(()),
                Err(error) => Err(address.translate(error)),
            }
        })
    }

    /// A bucket has no empty folders, and shows no unfinished uploads.
    fn tidy(&self, _: &str) -> Result<()> {
        Ok(())
    }

    fn lock(&self, name: &str) -> Result<Lock> {
        let (lease, guard) = Lease::take(self.address.below(name)?)?;
        self.lease.get_or_init(|| lease);
        Ok(Box::new(guard))
    }
}
