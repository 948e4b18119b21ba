//! A folder in a bucket, to write in.

use std::sync::{Arc, OnceLock};

use object_store::ObjectStoreExt;
use tensorkeep_core::{
    base::{ErrorKind, Result},
    io::{Folder, Lock, NewFile, Store},
};

use super::{
    bucket::Bucket,
    lease::Lease,
    runtime::{query, run},
    upload::Upload,
};

pub(crate) struct BucketStore {
    folder: Bucket,
    /// Set once this holds the folder's lock. A writer that has lost it must write no more.
    lease: OnceLock<Arc<Lease>>,
}

impl BucketStore {
    /// It makes one request, so that a bucket in another region says so before anything is written.
    pub(crate) fn new(folder: Bucket) -> Result<Self> {
        let address = folder.address.below(".tensorkeep-region")?;
        let asked =
            query(async move { address.store.head(&address.path).await.map_err(|error| address.translate(error)) });
        match asked {
            // A writer may have no right to read.
            Err(error) if !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Denied { .. }) => Err(error),
            _ => Ok(Self { folder, lease: OnceLock::new() }),
        }
    }

    fn check_lease(&self) -> Result<()> {
        if self.lease.get().is_some_and(|lease| lease.is_lost()) { Err(ErrorKind::Locked.into()) } else { Ok(()) }
    }
}

impl Store for BucketStore {
    fn reader(&self) -> Result<Box<dyn Folder>> {
        Ok(Box::new(self.folder.clone()))
    }

    fn create(&self, path: &str) -> Result<Box<dyn NewFile>> {
        self.check_lease()?;
        Ok(Box::new(Upload::new(self.folder.address.below(path)?, self.folder.multipart.clone())))
    }

    fn remove(&self, path: &str) -> Result<()> {
        self.check_lease()?;
        let address = self.folder.address.below(path)?;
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
        let (lease, guard) = Lease::take(self.folder.address.below(name)?)?;
        self.lease.get_or_init(|| lease);
        Ok(Box::new(guard))
    }
}
