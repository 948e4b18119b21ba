//! What becomes values and not tensors: attributes, and datasets of text.

use hashbrown::HashMap;
use tensorkeep_core::{base::Result, io::Window, tensor::Tensor};

use super::{
    btree,
    dataset::Array,
    datatype::{Class, Dataspace, Datatype},
    file::{File, damaged, padded_text},
    fractal_heap::FractalHeap,
    object::{self, Kind, Object},
};
use crate::{Value, common::numbers};

pub(super) struct Values<'a> {
    file: &'a File<'a>,
    /// The objects of each global heap that was met, by the heap's address and then by number.
    heaps: HashMap<u64, HashMap<u32, Window>>,
}

impl<'a> Values<'a> {
    pub(super) fn new(file: &'a File<'a>) -> Self {
        Self { file, heaps: HashMap::new() }
    }

    /// By name, as h5py lists them.
    pub(super) fn attributes(&mut self, object: &Object<'_>) -> Result<Vec<(String, Value)>> {
        let file = self.file;
        let mut messages = object.all(Kind::Attribute)?;
        if let Some(mut info) = object.find(Kind::AttributeInfo)? {
            let [_version, flags] = info.array()?;
            let has_creation_order = flags & 1 != 0;
            info.skip(2 * u64::from(has_creation_order))?;
            if let (Some(heap), tree) = (info.optional_address()?, info.address()?) {
                let heap = FractalHeap::read(file, heap)?;
                // A record starts with an id in the heap.
                for record in btree::records_v2(file, tree)? {
                    file.push(&mut messages, heap.object(record.slice(0, 8)?)?)?;
                }
            }
        }
        let mut attributes = Vec::new();
        for message in messages {
            let attribute = self.attribute(message)?;
            file.push(&mut attributes, attribute)?;
        }
        attributes.sort_by(|(one, _), (other, _)| one.cmp(other));
        Ok(attributes)
    }

    fn attribute(&mut self, message: Window) -> Result<(String, Value)> {
        let file = self.file;
        let mut fields = file.fields(message);
        let [version, flags] = fields.array()?;
        let alignment = if version == 1 { 8 } else { 1 };
        let mut padded_len = || fields.u16().map(|len| u64::from(len).next_multiple_of(alignment));
        let (name_len, datatype_len, space_len) = (padded_len()?, padded_len()?, padded_len()?);
        let has_character_set = version >= 3;
        fields.skip(has_character_set.into())?;

        let name = fields.text(name_len)?;
        let datatype = object::content(file, Kind::Datatype, &fields.skip(datatype_len)?, flags & 1 != 0)?;
        let space = object::content(file, Kind::Dataspace, &fields.skip(space_len)?, flags & 2 != 0)?;
        let datatype = Datatype::parse(&mut file.fields(datatype))?;
        let Some(space) = Dataspace::parse(file, &mut file.fields(space))? else { return Ok((name, Value::Null)) };
        let array = Array { datatype, space };
        let elements = array.stored_in(fields.skip(fields.remaining())?)?;
        Ok((name, self.value_of(&array, elements)?))
    }

    /// The `elements` of an array in nested lists. Those of an unknown type stay bytes.
    pub(super) fn value_of(&mut self, array: &Array, elements: Tensor) -> Result<Value> {
        let (shape, opening) = (&array.space.shape, self.file.opening);
        let count: usize = shape.iter().product();
        opening.limits.check_nesting(shape.len())?;
        opening.index.spend(elements.byte_len().saturating_mul(2))?;
        opening.index.spend(((count * size_of::<Value>()) as u64).saturating_mul(shape.len() as u64 + 2))?;

        let mut values: Vec<Value> = match array.datatype.class {
            Class::Number(_) => numbers::as_values(elements)?,
            class => {
                let bytes = elements.read()?;
                let elements = bytes.as_bytes().chunks(array.datatype.size);
                elements.map(|element| self.element(class, element)).collect::<Result<_>>()?
            }
        };
        if values.is_empty() {
            return Ok(Value::List(values));
        }
        for &len in shape.iter().rev() {
            let mut items = values.into_iter();
            values = (0..items.len() / len).map(|_| Value::List(items.by_ref().take(len).collect())).collect();
        }
        Ok(values.pop().unwrap_or_default())
    }

    fn element(&mut self, class: Class, bytes: &[u8]) -> Result<Value> {
        Ok(match class {
            Class::FixedText => Value::Text(padded_text(bytes)),
            Class::HeapText => Value::Text(self.heap_text(bytes)?),
            _ => Value::Bytes(bytes.into()),
        })
    }

    fn heap_text(&mut self, reference: &[u8]) -> Result<String> {
        let mut reference = self.file.fields(Window::memory(reference.to_vec()));
        let (len, heap, number) = (reference.u32()?, reference.address()?, reference.u32()?);
        if len == 0 {
            return Ok(String::new());
        }
        if !self.heaps.contains_key(&heap) {
            self.heaps.insert(heap, global_heap(self.file, heap)?);
        }
        let text = self.heaps[&heap].get(&number).ok_or_else(|| damaged("global heap"))?;
        self.file.fields(text.clone()).text(len.into())
    }
}

fn global_heap(file: &File<'_>, address: u64) -> Result<HashMap<u32, Window>> {
    let mut header = file.signed(address, b"GCOL")?;
    let (_version, len) = (header.u32()?, header.length()?);
    let mut heap = file.fields(file.load(address, len)?);
    // The heap's header and each object's have one size, and all that the heap holds is aligned.
    let header_len = header.position().next_multiple_of(8);
    heap.skip(header_len)?;

    let mut objects = HashMap::new();
    while heap.remaining() >= header_len {
        let mut header = file.fields(heap.skip(header_len)?);
        let (number, _references, _reserved, len) = (header.u16()?, header.u16()?, header.u32()?, header.length()?);
        // Number 0 is the free space at the end.
        if number == 0 {
            break;
        }
        file.opening.index.spend(2 * size_of::<(u32, Window)>() as u64)?;
        objects.insert(number.into(), heap.skip(len)?);
        heap.skip((len.next_multiple_of(8) - len).min(heap.remaining()))?;
    }
    Ok(objects)
}
