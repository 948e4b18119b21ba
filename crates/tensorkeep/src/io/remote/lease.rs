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

use object_store::{Error::*, ObjectStoreExt, PutMode, UpdateVersion};
use tokio::time::sleep;

use super::{
    client,
    object::Address,
    runtime::{Task, run},
};
use crate::base::{ErrorKind, ParamId, Result};

const TICK: Duration = Duration::from_millis(100);
const TICKS_TO_RENEW: u32 = 30;
const TICKS_TO_EXPIRE: u32 = 150;

#[derive(Default)]
pub(super) struct Lease {
    is_lost: AtomicBool,
    is_released: AtomicBool,
}

/// Releases the lock when dropped.
pub(super) struct Guard(Arc<Lease>, Task<()>);

impl Lease {
    pub(super) fn take(lock: Address) -> Result<(Arc<Self>, Guard)> {
        let (lease, credentials) = (Arc::<Self>::default(), lock.credentials);
        let first = lock.clone();
        let version = run(async move {
            acquire(&first).await.map_err(|error| match error {
                AlreadyExists { .. } | Precondition { .. } => ErrorKind::Locked.into(),
                error => client::translate(error, credentials),
            })
        })?;
        Ok((lease.clone(), Guard(lease.clone(), Task::spawn(lease.hold(lock, version)))))
    }

    pub(super) fn is_lost(&self) -> bool {
        self.is_lost.load(SeqCst)
    }

    async fn hold(self: Arc<Self>, lock: Address, mut version: UpdateVersion) -> Result<()> {
        for tick in (1..=TICKS_TO_RENEW).cycle().take_while(|_| !self.is_released.load(SeqCst) && !self.is_lost()) {
            sleep(TICK).await;
            if tick == TICKS_TO_RENEW {
                match write(&lock, PutMode::Update(version.clone())).await {
                    Ok(next) => version = next,
                    Err(error) => self.is_lost.store(matches!(error, Precondition { .. } | NotFound { .. }), SeqCst),
                }
            }
        }
        if !self.is_lost() {
            let _it_expires_anyway = lock.store.delete(&lock.path).await;
        }
        Ok(())
    }
}

async fn acquire(lock: &Address) -> object_store::Result<UpdateVersion> {
    let taken = match write(lock, PutMode::Create).await {
        Err(taken @ (AlreadyExists { .. } | Precondition { .. })) => taken,
        created => return created,
    };
    let seen = lock.store.head(&lock.path).await?;
    for _ in 0..TICKS_TO_EXPIRE / 10 {
        sleep(10 * TICK).await;
        match lock.store.head(&lock.path).await {
            Err(NotFound { .. }) => return write(lock, PutMode::Create).await,
            Ok(now) if now.e_tag != seen.e_tag => return Err(taken),
            unchanged => drop(unchanged?),
        }
    }
    write(lock, PutMode::Update(UpdateVersion { e_tag: seen.e_tag, version: seen.version })).await
}

/// Random content gives each write an ETag of its own.
async fn write(lock: &Address, mode: PutMode) -> object_store::Result<UpdateVersion> {
    lock.store.put_opts(&lock.path, ParamId::random().to_string().into(), mode.into()).await.map(UpdateVersion::from)
}

impl Drop for Guard {
    fn drop(&mut self) {
        self.0.is_released.store(true, SeqCst);
        let _released = self.1.wait();
    }
}
