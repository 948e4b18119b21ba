//! Turning many small blocking reads into few concurrent requests.
//!
//! The reader announces the ranges that it will read, in order. Near ones merge into segments. A read of one segment
//! starts the requests for those after it. All sources share one plan, so that its memory has one bound, and so that
//! reading ahead runs on from one shard into the next.

mod plan;
mod walk;

use std::{
    ops::Range,
    sync::{Arc, Mutex, PoisonError},
};

use bytes::Bytes;
use tensorkeep_core::{
    base::Result,
    io::{Rereading, Source},
};

use self::{
    plan::{Data, File, plan},
    walk::Walk,
};
use super::{fork::PerProcess, runtime::Task};

pub(super) trait Fetch: Send + Sync + 'static {
    fn fetch(self: Arc<Self>, range: Range<u64>) -> Task<Bytes>;
}

/// A source whose reads go through the plan.
pub(super) struct Prefetched {
    file: File,
    name: String,
    size: u64,
    walk: PerProcess<Mutex<Walk>>,
}

impl Prefetched {
    /// `head` is the start of the object, which is already here.
    pub(super) fn new(name: String, size: u64, head: Bytes, fetcher: impl Fetch) -> Self {
        Rereading::set_keeper(|| Box::new(Spilling { since: plan().begin_rereading() }));
        Self { file: plan().add_file(Arc::new(fetcher), head), name, size, walk: PerProcess::new() }
    }

    /// Reads as far as one segment goes, and returns how many bytes that is.
    fn read_some(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        let demanded = plan().demand(&self.file, offset, || {
            let mut walk = self.walk.get().lock().unwrap_or_else(PoisonError::into_inner);
            walk.guess_end(offset, buffer.len() as u64).min(self.size)
        });
        let skipped = offset - demanded.range.start;
        let len = (demanded.range.end - offset).min(buffer.len() as u64) as usize;
        match demanded.data {
            Data::Spilled(spilled) => spilled.read_at(skipped, &mut buffer[..len])?,
            Data::Fetched(task) => {
                // A failure is not kept, so that the next read tries again.
                let bytes = task.wait_unless_cancelled().inspect_err(|_| plan().release(demanded.number))?;
                buffer[..len].copy_from_slice(&bytes[skipped as usize..][..len]);
            }
        }
        Ok(len)
    }
}

impl Source for Prefetched {
    fn size(&self) -> u64 {
        self.size
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        let mut done = 0;
        while done < buffer.len() {
            done += self.read_some(offset + done as u64, &mut buffer[done..])?;
        }
        Ok(())
    }

    fn name(&self) -> Option<&str> {
        Some(&self.name)
    }

    fn will_read(&self, offset: u64, len: u64) -> bool {
        plan().announce(&self.file, offset..offset + len);
        true
    }
}

impl Drop for Prefetched {
    fn drop(&mut self) {
        plan().remove_file(&self.file);
    }
}

/// What is read while this lives is kept on disk if memory can't hold it.
struct Spilling {
    since: u64,
}

impl Drop for Spilling {
    fn drop(&mut self) {
        plan().end_rereading(self.since);
    }
}
