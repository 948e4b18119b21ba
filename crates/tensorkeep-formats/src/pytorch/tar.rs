//! The TAR container of PyTorch before 0.1.10, with the members `storages`, `tensors` and `pickle`.

use hashbrown::HashMap;
use tensorkeep_core::{
    base::{Budget, Error, ErrorKind, Result, malformed, shape::MAX_RANK},
    io::{Cursor, Window},
    tensor::{Storage, Tensor},
};

use super::{
    storage::{Storages, elements, missing, storage_dtype},
    tensors::strided,
    walk::{self, Container},
};
use crate::{
    Contents, Format, Opening,
    common::cost,
    containers::{
        pickle::{self, Id, Pickle},
        tar::Tar,
    },
};

pub(crate) fn read_tar(file: &Window, opening: &Opening) -> Result<Contents> {
    let (main, mut objects) = open(file, opening)?;
    let main = pickle::load(&mut Cursor::new(main), &opening.index)?;
    let container = Container { storages: &mut objects, format: Format::PyTorchTar, stored: file.len(), classes: None };
    Ok(opening.remember(walk::checkpoint(&main, container, opening)?, file))
}

/// The main pickle, and what it refers to.
pub(super) fn open(file: &Window, opening: &Opening) -> Result<(Window, Objects)> {
    let tar = Tar::open(file, opening)?;
    let member = |name| tar.file(name).cloned().ok_or(ErrorKind::Truncated { missing: None });
    let (storages, tensors, main) = (member("storages")?, member("tensors")?, member("pickle")?);
    let mut objects = Objects::default();
    objects.read_storages(&mut Cursor::new(storages), &opening.index)?;
    objects.read_tensors(&mut Cursor::new(tensors), &opening.index)?;
    Ok((main, objects))
}

/// Storages and tensors by key, which is the address that each had in the writer.
#[derive(Clone, Default)]
pub(super) struct Objects(HashMap<i64, Tensor>);

impl Objects {
    fn read_storages(&mut self, input: &mut Cursor, budget: &Budget) -> Result<()> {
        for _ in 0..count(input, budget)? {
            let header = pickle::load(input, budget)?;
            let [key, _device, class] = fields(&header, header.root)?;
            let dtype = storage_dtype(header.global(class).ok_or_else(bad_table)?)?;
            let count = u64::from_le_bytes(input.array()?);
            let storage = Storage::stored(input.skip(count.saturating_mul(dtype.width() as u64))?, None);
            self.0.insert(header.int(key).ok_or_else(bad_table)?, elements(storage, dtype, 0, count as usize)?);
        }
        let parts = pickle::load(input, budget)?;
        for &part in parts.items(parts.root).ok_or_else(bad_table)? {
            let [key, whole, first, count] = fields(&parts, part)?;
            let (first, count) = parts.size(first).zip(parts.size(count)).ok_or_else(bad_table)?;
            let whole = self.get(parts.int(whole).ok_or_else(bad_table)?)?;
            let part = strided(whole, whole.dtype, first, [count].into(), &[1])?;
            budget.spend(2 * cost::tensor(&part))?;
            self.0.insert(parts.int(key).ok_or_else(bad_table)?, part);
        }
        Ok(())
    }

    fn read_tensors(&mut self, input: &mut Cursor, budget: &Budget) -> Result<()> {
        for _ in 0..count(input, budget)? {
            let header = pickle::load(input, budget)?;
            let [key, storage, _class] = fields(&header, header.root)?;
            // The rank is four bytes, followed by four that mean nothing.
            let rank = Some(u64::from_le_bytes(input.array()?) as u32 as usize).filter(|&rank| rank <= MAX_RANK);
            let rank = rank.ok_or_else(bad_table)?;
            let numbers =
                (0..2 * rank + 1).map(|_| input.array().map(u64::from_le_bytes)).collect::<Result<Vec<_>>>()?;
            // There were no scalars yet: a tensor without axes is an empty one.
            let shape = if rank == 0 { [0].into() } else { numbers[..rank].iter().map(|&len| len as usize).collect() };
            let strides = if rank == 0 { &[1] } else { &numbers[rank..2 * rank] };
            let storage = self.get(header.int(storage).ok_or_else(bad_table)?)?;
            let tensor = strided(storage, storage.dtype, numbers[2 * rank], shape, strides)?;
            budget.spend(cost::tensor(&tensor))?;
            self.0.insert(header.int(key).ok_or_else(bad_table)?, tensor);
        }
        Ok(())
    }

    fn get(&self, key: i64) -> Result<&Tensor> {
        self.0.get(&key).ok_or_else(|| missing(&key.to_string()))
    }
}

impl Storages for Objects {
    fn resolve(&mut self, pickle: &Pickle, key: Id) -> Result<Tensor> {
        let key = pickle.int(key).or_else(|| pickle.word(key)?.parse().ok());
        self.get(key.ok_or_else(bad_table)?).cloned()
    }
}

fn count(input: &mut Cursor, budget: &Budget) -> Result<u64> {
    let count = pickle::load(input, budget)?;
    count.size(count.root).ok_or_else(bad_table)
}

fn fields<const N: usize>(pickle: &Pickle, id: Id) -> Result<[Id; N]> {
    pickle.tuple(id).and_then(|fields| fields.try_into().ok()).ok_or_else(bad_table)
}

fn bad_table() -> Error {
    malformed!("its table of storages and tensors is not well formed")
}
