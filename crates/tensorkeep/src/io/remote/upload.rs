//! Streaming a file to a bucket as a multipart upload, which is aborted unless it is committed.

use std::{collections::BTreeMap, mem, sync::Arc};

use object_store::{
    MultipartId, ObjectStoreExt,
    multipart::{MultipartStore, PartId},
};

use super::{
    client,
    object::Address,
    runtime::{Task, run},
};
use crate::{
    base::Result,
    io::{NewFile, Sink},
};

const PART_BYTES: usize = 8 << 20;
/// Stores allow 10,000 parts, so parts double in size after each run of this many. That reaches 8 TB.
const PARTS_A_SIZE: usize = 1000;
const PARTS_IN_FLIGHT: usize = 4;

pub(super) struct Upload {
    address: Address,
    store: Arc<dyn MultipartStore>,
    id: Option<MultipartId>,
    /// The first parts, which hold the index. They are sent last, once it has its checksums.
    start: Vec<u8>,
    start_len: Option<usize>,
    buffer: Vec<u8>,
    sent: BTreeMap<usize, Task<PartId>>,
}

impl Upload {
    pub(super) fn new(address: Address, store: Arc<dyn MultipartStore>) -> Self {
        Self { address, store, id: None, start: Vec::new(), start_len: None, buffer: Vec::new(), sent: BTreeMap::new() }
    }

    fn next_part(&self) -> usize {
        self.start.len() / PART_BYTES + self.sent.len()
    }

    fn send(&mut self, number: usize, bytes: Vec<u8>) -> Result<()> {
        let (store, Address { path, credentials, .. }) = (self.store.clone(), self.address.clone());
        let translate = move |error| client::translate(error, credentials);
        let id = match self.id.clone() {
            Some(id) => id,
            None => {
                let (store, path) = (store.clone(), path.clone());
                self.id.insert(run(async move { store.create_multipart(&path).await.map_err(translate) })?).clone()
            }
        };
        self.sent.values().nth_back(PARTS_IN_FLIGHT - 1).map(Task::wait).transpose()?;
        self.sent.insert(
            number,
            Task::spawn(async move { store.put_part(&path, &id, number, bytes.into()).await.map_err(translate) }),
        );
        Ok(())
    }
}

impl Sink for Upload {
    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        let start_len = *self.start_len.get_or_insert(bytes.len().max(1).next_multiple_of(PART_BYTES));
        let (held, mut rest) = bytes.split_at(bytes.len().min(start_len - self.start.len()));
        self.start.extend_from_slice(held);
        while !rest.is_empty() {
            let (number, part_len) = (self.next_part(), PART_BYTES << (self.next_part() / PARTS_A_SIZE));
            let taken;
            (taken, rest) = rest.split_at(rest.len().min(part_len - self.buffer.len()));
            self.buffer.reserve_exact(part_len - self.buffer.len());
            self.buffer.extend_from_slice(taken);
            if self.buffer.len() == part_len {
                let part = mem::take(&mut self.buffer);
                self.send(number, part)?;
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
        let (Address { store, path, credentials, .. }, last) = (self.address.clone(), self.next_part());
        let translate = move |error| client::translate(error, credentials);
        let (start, end) = (mem::take(&mut self.start), mem::take(&mut self.buffer));
        if self.sent.is_empty() {
            return run(
                async move { store.put(&path, [start, end].concat().into()).await.map(drop).map_err(translate) },
            );
        }
        let parts = start.chunks(PART_BYTES).map(Vec::from).enumerate().chain((!end.is_empty()).then_some((last, end)));
        parts.into_iter().try_for_each(|(number, part)| self.send(number, part))?;
        let parts = self.sent.values().map(|part| part.wait().cloned()).collect::<Result<_>>()?;
        let (store, id) = (self.store.clone(), self.id.clone().unwrap_or_default());
        run(async move { store.complete_multipart(&path, &id, parts).await.map(drop).map_err(translate) })?;
        self.id = None;
        Ok(())
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        let Some(id) = self.id.take() else { return };
        // A part that arrived after the abort would stay, and be billed.
        self.sent.values().for_each(|part| drop(part.wait()));
        let (store, path) = (self.store.clone(), self.address.path.clone());
        let _nothing_more_can_be_done = run(async move { Ok(store.abort_multipart(&path, &id).await.is_ok()) });
    }
}
