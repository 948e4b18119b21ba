//! A lock on a bucket's folder, which has to outlive no process.
//!
//! Its holder rewrites the lock object every few seconds. Another writer watches it: if it changes, the holder is
//! alive, and if it doesn't, the lock is taken over by a conditional write. No clocks are compared.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use object_store::{
    Error::{AlreadyExists, NotFound, Precondition},
    ObjectMeta, ObjectStoreExt, PutMode, UpdateVersion,
};
use tensorkeep_core::base::{ErrorKind, ParamId, Result};
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};

use super::{
    address::Address,
    runtime::{Task, run},
};

const RENEWAL: Duration = Duration::from_secs(3);
/// A lock that doesn't change for this long has no living holder.
const EXPIRY_SECONDS: u32 = 15;
/// A lock that can't be removed in this time is left to expire.
const RELEASE_GRACE: Duration = Duration::from_secs(2);

pub(super) struct Lease {
    lock: Address,
    /// Starts all that this holder writes to the lock.
    signature: String,
    is_lost: AtomicBool,
    released: Notify,
}

/// Releases the lock when dropped.
pub(super) struct Guard {
    lease: Arc<Lease>,
    holding: Task<()>,
}

impl Lease {
    pub(super) fn take(lock: Address) -> Result<(Arc<Self>, Guard)> {
        let signature = format!("{} ", ParamId::random());
        let lease = Arc::new(Self { lock, signature, is_lost: false.into(), released: Notify::new() });
        let taker = lease.clone();
        let version = run(async move {
            taker.acquire().await.map_err(|error| match error {
                AlreadyExists { .. } | Precondition { .. } => ErrorKind::Locked.into(),
                error => taker.lock.translate(error),
            })
        })?;
        let holding = Task::spawn(lease.clone().hold(version));
        Ok((lease.clone(), Guard { lease, holding }))
    }

    pub(super) fn is_lost(&self) -> bool {
        self.is_lost.load(SeqCst)
    }

    async fn acquire(&self) -> object_store::Result<UpdateVersion> {
        let taken = match self.write(PutMode::Create).await {
            Err(taken @ (AlreadyExists { .. } | Precondition { .. })) => taken,
            created => return created,
        };
        let mut first_seen = None;
        for _ in 0..EXPIRY_SECONDS {
            let seen = match self.lock.store.head(&self.lock.path).await {
                Err(NotFound { .. }) => return self.write(PutMode::Create).await,
                seen => version_of(&seen?),
            };
            if *first_seen.get_or_insert_with(|| seen.clone()) != seen {
                return Err(taken);
            }
            sleep(Duration::from_secs(1)).await;
        }
        self.write(PutMode::Update(first_seen.expect("the lock was looked at"))).await
    }

    async fn hold(self: Arc<Self>, mut version: UpdateVersion) -> Result<()> {
        while timeout(RENEWAL, self.released.notified()).await.is_err() {
            match self.write(PutMode::Update(version.clone())).await {
                Ok(next) => version = next,
                Err(Precondition { .. } | NotFound { .. }) => {
                    self.is_lost.store(true, SeqCst);
                    return Ok(());
                }
                // The store is out of reach. The next renewal tells whether anyone took over meanwhile.
                Err(_) => {}
            }
        }
        self.lock.store.delete(&self.lock.path).await.map_err(|error| self.lock.translate(error))
    }

    /// Writes the lock on a condition, and returns its new version.
    async fn write(&self, mode: PutMode) -> object_store::Result<UpdateVersion> {
        let Address { store, path, .. } = &self.lock;
        // The random end gives each write an ETag of its own.
        let content = format!("{}{}", self.signature, ParamId::random());
        let refusal = match store.put_opts(path, content.into(), mode.into()).await {
            Err(refusal @ (AlreadyExists { .. } | Precondition { .. })) => refusal,
            written => return Ok(written?.into()),
        };
        // A write whose reply was lost fails its own condition when it is retried. The content tells whose it is.
        let current = match store.get(path).await {
            Err(NotFound { .. }) => return Err(refusal),
            current => current?,
        };
        let version = version_of(&current.meta);
        if current.bytes().await?.starts_with(self.signature.as_bytes()) { Ok(version) } else { Err(refusal) }
    }
}

fn version_of(meta: &ObjectMeta) -> UpdateVersion {
    UpdateVersion { e_tag: meta.e_tag.clone(), version: meta.version.clone() }
}

impl Drop for Guard {
    fn drop(&mut self) {
        self.lease.released.notify_one();
        self.holding.wait_at_most(RELEASE_GRACE);
    }
}

#[cfg(test)]
mod tests {
    use object_store::memory::InMemory;

    use super::*;

    #[test]
    fn a_renewal_whose_reply_was_lost_keeps_the_lock_and_another_writers_ends_it() {
        let lock =
            Address { store: Arc::new(InMemory::new()), path: "lock".into(), name: String::new(), credentials: "" };
        let lease = Lease { lock, signature: "ours ".into(), is_lost: false.into(), released: Notify::new() };
        run(async move {
            let first = lease.write(PutMode::Create).await.unwrap();
            let _lost_reply = lease.write(PutMode::Update(first.clone())).await.unwrap();
            let retried = lease.write(PutMode::Update(first)).await.unwrap();
            let renewed = lease.write(PutMode::Update(retried)).await.unwrap();

            lease.lock.store.put(&lease.lock.path, "theirs".into()).await.unwrap();
            assert!(matches!(lease.write(PutMode::Update(renewed)).await, Err(Precondition { .. })));
            Ok(())
        })
        .unwrap();
    }
}
