//! Streaming a file to a bucket as a multipart upload, which is aborted unless it is committed.

use std::{
    collections::BTreeMap,
    mem,
    sync::Arc,
    time::{Duration, Instant},
};

use object_store::{
    MultipartId, ObjectStoreExt,
    multipart::{MultipartStore, PartId},
};
use tensorkeep_core::{
    base::Result,
    io::{NewFile, Sink},
};

use super::{
    address::Address,
    runtime::{Task, run},
};

const LEAST_PART: u64 = 8 << 20;
/// Stores allow 10,000 parts. The rest are for the index and the padding, whose size is not known ahead.
const PLANNED_PARTS: u64 = 9000;
const PARTS_IN_FLIGHT: usize = 4;
/// How long a failed upload waits for its last parts, and then for the store to abort it.
const PARTS_GRACE: Duration = Duration::from_millis(500);
const ABORT_GRACE: Duration = Duration::from_secs(2);

pub(super) struct Upload {
    address: Address,
    store: Arc<dyn MultipartStore>,
    id: Option<MultipartId>,
    /// The size of every part but the last. Cloudflare R2 refuses parts that differ.
    part_len: usize,
    /// The first parts, which hold the index. They are sent last, once it has its checksums.
    start: Vec<u8>,
    /// How long `start` will be, which is known once the index is appended.
    start_len: Option<usize>,
    buffer: Vec<u8>,
    sent: BTreeMap<usize, Task<PartId>>,
}

impl Upload {
    pub(super) fn new(address: Address, store: Arc<dyn MultipartStore>) -> Self {
        Self {
            address,
            store,
            id: None,
            part_len: LEAST_PART as usize,
            start: Vec::new(),
            start_len: None,
            buffer: Vec::new(),
            sent: BTreeMap::new(),
        }
    }

    fn next_part(&self) -> usize {
        self.start.len() / self.part_len + self.sent.len()
    }

    /// Starts the upload, if this is the first call.
    fn id(&mut self) -> Result<MultipartId> {
        if let Some(id) = &self.id {
            return Ok(id.clone());
        }
        let (store, address) = (self.store.clone(), self.address.clone());
        let creation = Task::spawn(async move {
            store.create_multipart(&address.path).await.map_err(|error| address.translate(error))
        });
        let id = creation.wait_unless_cancelled()?;
        Ok(self.id.insert(id.clone()).clone())
    }

    fn send(&mut self, number: usize, bytes: Vec<u8>) -> Result<()> {
        let (id, store, address) = (self.id()?, self.store.clone(), self.address.clone());
        if let Some(earlier) = self.sent.values().nth_back(PARTS_IN_FLIGHT - 1) {
            earlier.wait_unless_cancelled()?;
        }
        let part = Task::spawn(async move {
            store.put_part(&address.path, &id, number, bytes.into()).await.map_err(|error| address.translate(error))
        });
        self.sent.insert(number, part);
        Ok(())
    }
}

impl Sink for Upload {
    fn expect(&mut self, bytes: u64) {
        if self.start_len.is_none() {
            self.part_len = bytes.div_ceil(PLANNED_PARTS).next_multiple_of(1 << 20).max(LEAST_PART) as usize;
        }
    }

    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        let start_len = *self.start_len.get_or_insert(bytes.len().max(1).next_multiple_of(self.part_len));
        let (held, mut rest) = bytes.split_at(bytes.len().min(start_len - self.start.len()));
        self.start.extend_from_slice(held);
        while !rest.is_empty() {
            let room = self.part_len - self.buffer.len();
            let taken;
            (taken, rest) = rest.split_at(rest.len().min(room));
            self.buffer.reserve_exact(room);
            self.buffer.extend_from_slice(taken);
            if self.buffer.len() == self.part_len {
                let part = mem::take(&mut self.buffer);
                self.send(self.next_part(), part)?;
            }
        }
        Ok(())
    }

    fn rewrite_start(&mut self, bytes: &[u8]) -> Result<()> {
        self.start.rewrite_start(bytes)
    }
}

impl NewFile for Upload {
    fn commit(mut self: Box<Self>) -> Result<()> {
        let (address, last_part) = (self.address.clone(), self.next_part());
        let (start, end) = (mem::take(&mut self.start), mem::take(&mut self.buffer));
        if self.sent.is_empty() {
            return run(async move {
                let put = address.store.put(&address.path, [start, end].concat().into()).await;
                put.map(drop).map_err(|error| address.translate(error))
            });
        }
        for (number, part) in start.chunks(self.part_len).enumerate() {
            self.send(number, part.into())?;
        }
        if !end.is_empty() {
            self.send(last_part, end)?;
        }
        let parts = self.sent.values().map(|part| part.wait_unless_cancelled().cloned()).collect::<Result<_>>()?;
        let (id, store) = (self.id()?, self.store.clone());
        run(async move {
            let completed = store.complete_multipart(&address.path, &id, parts).await;
            completed.map(drop).map_err(|error| address.translate(error))
        })?;
        self.id = None;
        Ok(())
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        let Some(id) = self.id.take() else { return };
        // A part that arrived after the abort would stay, and be billed. So each ends or is cut off first.
        let deadline = Instant::now() + PARTS_GRACE;
        for part in mem::take(&mut self.sent).into_values() {
            part.wait_at_most(deadline.saturating_duration_since(Instant::now()));
        }
        let (store, path) = (self.store.clone(), self.address.path.clone());
        Task::spawn(async move { Ok(store.abort_multipart(&path, &id).await.is_ok()) }).wait_at_most(ABORT_GRACE);
    }
}

#[cfg(test)]
mod tests {
    use object_store::memory::InMemory;

    use super::*;

    #[test]
    fn a_file_too_large_for_the_least_parts_has_larger_ones_from_the_first() {
        let store = Arc::new(InMemory::new());
        let address = Address { store: store.clone(), path: "file".into(), name: String::new(), credentials: "" };
        let mut upload = Box::new(Upload::new(address, store.clone()));
        upload.expect(90 << 30);
        assert!((90 << 30) / upload.part_len < 10_000);

        let bytes: Vec<u8> = (0..251).collect::<Vec<u8>>().repeat(150_000);
        bytes.chunks(3 << 20).for_each(|chunk| upload.append(chunk).unwrap());
        assert_eq!((upload.next_part(), upload.buffer.len()), (3, bytes.len() % upload.part_len));
        upload.commit().unwrap();
        let stored = run(async move { Ok(store.get(&"file".into()).await.unwrap().bytes().await.unwrap()) });
        assert!(stored.unwrap() == bytes);
    }
}
