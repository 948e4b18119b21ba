//! TODO

use crate::{checkpoint::Checkpoint, error::Result, formats::opening::Opening, source::Window};

pub(crate) fn read(_file: &Window, _opening: &Opening) -> Result<Checkpoint> {
    todo!()
}
