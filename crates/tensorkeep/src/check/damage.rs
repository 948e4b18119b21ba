//! Finding which tensors are damaged, in time that grows with the file and not with how often its bytes are viewed.
//!
//! A checksum covers a whole storage, so the storage is read once, and its verdict holds for every tensor that views
//! it. Whatever has no checksum of its own is read as the tensor views it.

use alloc::{format, sync::Arc, vec, vec::Vec};

use hashbrown::HashMap;
use tensorkeep_core::{
    base::{Error, Result},
    tensor::{
        Body, Content, Storage, Tensor,
        read::{self, Coverage},
    },
};

/// Each tensor's damage, or `None`. An error that is not damage ends the search.
pub(super) fn find_damage(tensors: &[&Tensor]) -> Result<Vec<Option<Error>>> {
    let mut reads = Reads::default();
    let mut needs = vec![Vec::new(); tensors.len()];
    for (tensor, needs) in tensors.iter().zip(&mut needs) {
        reads.add(tensor, tensor, needs)?;
    }
    let mut damage = vec![None; reads.list.len()];
    reads.run((0..reads.list.len()).collect(), &mut damage)?;

    let verdict = |(tensor, needs): (&&Tensor, Vec<usize>)| {
        let error = needs.into_iter().find_map(|number| damage[number].clone())?;
        Some(error.moved_to(tensor.name()))
    };
    Ok(tensors.iter().zip(needs).map(verdict).collect())
}

#[derive(Default)]
struct Reads<'a> {
    list: Vec<Read<'a>>,
    /// The number of the read that covers each storage with a checksum.
    of_storage: HashMap<*const Storage, usize>,
}

struct Read<'a> {
    /// It is named `#` and the read's number, so that an error tells which read failed.
    bytes: Tensor,
    /// The first tensor that needs it.
    owner: &'a Tensor,
}

impl<'a> Reads<'a> {
    /// Adds to `needs` the numbers of the reads that cover `part`, which is `owner` or a part of it.
    fn add(&mut self, owner: &'a Tensor, part: &Tensor, needs: &mut Vec<usize>) -> Result<()> {
        // An encoding's raw parts are all that is stored, and can be read even if it can't be decoded.
        if let Some(encoding) = part.encoding() {
            return encoding.parts().iter().try_for_each(|part| self.add(owner, part, needs));
        }
        match &part.unpacked().body {
            // One machine's share must not make it read the others'.
            _ if part.is_share => needs.push(self.push(owner, part.clone())),
            Body::View(view) if matches!(view.storage.content, Content::Stored { crc: Some(_), .. }) => {
                needs.push(self.storage(owner, &view.storage)?);
            }
            _ if part.element_count() == 0 => needs.push(self.push(owner, part.clone())),
            Body::Tiles(tiles) => tiles.iter().try_for_each(|tile| self.add(owner, &tile.tensor, needs))?,
            Body::View(view) => match &view.storage.content {
                Content::Values(inner) => self.add(owner, inner, needs)?,
                _ => needs.push(self.push(owner, part.clone())),
            },
            Body::Packed(_) | Body::Unreadable(_) => needs.push(self.push(owner, part.clone())),
        }
        Ok(())
    }

    fn storage(&mut self, owner: &'a Tensor, storage: &Arc<Storage>) -> Result<usize> {
        if let Some(&number) = self.of_storage.get(&Arc::as_ptr(storage)) {
            return Ok(number);
        }
        let number = self.push(owner, Tensor::bytes_of(storage.clone())?);
        self.of_storage.insert(Arc::as_ptr(storage), number);
        Ok(number)
    }

    fn push(&mut self, owner: &'a Tensor, bytes: Tensor) -> usize {
        let number = self.list.len();
        self.list.push(Read { bytes: bytes.named(format!("#{number}")), owner });
        number
    }

    /// Sound reads take one pass together. One that fails is set aside, and the rest are tried again in halves.
    fn run(&self, mut numbers: Vec<usize>, damage: &mut [Option<Error>]) -> Result<()> {
        let tensors: Vec<_> = numbers.iter().map(|&number| &self.list[number].bytes).collect();
        let Err(error) = read::stream(&tensors, Coverage::WholeStorages, |_| Result::<()>::Ok(())) else {
            return Ok(());
        };
        let named = tensors.iter().position(|tensor| error.tensor() == Some(tensor.name()));
        let culprit = if numbers.len() == 1 { Some(0) } else { named };
        if let Some(number) = culprit.map(|position| numbers.remove(position)) {
            if !error.is_damage() {
                return Err(error.moved_to(self.list[number].owner.name()));
            }
            damage[number] = Some(error);
        } else if !error.is_damage() {
            return Err(error);
        }
        let back = numbers.split_off(numbers.len() / 2);
        self.run(numbers, damage)?;
        self.run(back, damage)
    }
}
