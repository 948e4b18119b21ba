//! MessagePack, one item at a time. Unlike a serde parser, it steps over data without reading it.

use rmp::Marker;
use tensorkeep_core::{
    base::{Result, malformed},
    io::{Cursor, Window},
};

pub(crate) enum Item {
    Null,
    Bool(bool),
    Int(i128),
    Float(f64),
    Text(Window),
    Bytes(Window),
    /// This many items follow.
    List(u32),
    /// This many keys follow, each before its value.
    Map(u32),
    /// Bytes to which the application gives a meaning, by their kind.
    #[cfg_attr(not(feature = "flax"), allow(dead_code))]
    Extension(u8, Window),
}

pub(crate) fn next_item(input: &mut Cursor) -> Result<Item> {
    let [byte] = input.array()?;
    let marker = Marker::from_u8(byte);
    let len = announced_len(input, marker)?;
    Ok(match marker {
        Marker::Null => Item::Null,
        Marker::True | Marker::False => Item::Bool(marker == Marker::True),
        Marker::FixPos(value) => Item::Int(value.into()),
        Marker::FixNeg(value) => Item::Int(value.into()),
        Marker::U8 => Item::Int(u8::from_be_bytes(input.array()?).into()),
        Marker::U16 => Item::Int(u16::from_be_bytes(input.array()?).into()),
        Marker::U32 => Item::Int(u32::from_be_bytes(input.array()?).into()),
        Marker::U64 => Item::Int(u64::from_be_bytes(input.array()?).into()),
        Marker::I8 => Item::Int(i8::from_be_bytes(input.array()?).into()),
        Marker::I16 => Item::Int(i16::from_be_bytes(input.array()?).into()),
        Marker::I32 => Item::Int(i32::from_be_bytes(input.array()?).into()),
        Marker::I64 => Item::Int(i64::from_be_bytes(input.array()?).into()),
        Marker::F32 => Item::Float(f32::from_be_bytes(input.array()?).into()),
        Marker::F64 => Item::Float(f64::from_be_bytes(input.array()?)),
        Marker::FixStr(_) | Marker::Str8 | Marker::Str16 | Marker::Str32 => Item::Text(input.skip(len.into())?),
        Marker::Bin8 | Marker::Bin16 | Marker::Bin32 => Item::Bytes(input.skip(len.into())?),
        Marker::FixArray(_) | Marker::Array16 | Marker::Array32 => Item::List(len),
        Marker::FixMap(_) | Marker::Map16 | Marker::Map32 => Item::Map(len),
        Marker::FixExt1 | Marker::FixExt2 | Marker::FixExt4 | Marker::FixExt8 | Marker::FixExt16 => {
            extension(input, len)?
        }
        Marker::Ext8 | Marker::Ext16 | Marker::Ext32 => extension(input, len)?,
        Marker::Reserved => return Err(malformed!("its MessagePack lacks a value near byte {}", input.position())),
    })
}

/// The length that `marker` holds or that follows it. A number has none.
fn announced_len(input: &mut Cursor, marker: Marker) -> Result<u32> {
    Ok(match marker {
        Marker::FixStr(len) | Marker::FixArray(len) | Marker::FixMap(len) => len.into(),
        Marker::FixExt1 => 1,
        Marker::FixExt2 => 2,
        Marker::FixExt4 => 4,
        Marker::FixExt8 => 8,
        Marker::FixExt16 => 16,
        Marker::Str8 | Marker::Bin8 | Marker::Ext8 => u8::from_be_bytes(input.array()?).into(),
        Marker::Str16 | Marker::Bin16 | Marker::Ext16 | Marker::Array16 | Marker::Map16 => {
            u16::from_be_bytes(input.array()?).into()
        }
        Marker::Str32 | Marker::Bin32 | Marker::Ext32 | Marker::Array32 | Marker::Map32 => {
            u32::from_be_bytes(input.array()?)
        }
        _ => 0,
    })
}

fn extension(input: &mut Cursor, len: u32) -> Result<Item> {
    let [kind] = input.array()?;
    Ok(Item::Extension(kind, input.skip(len.into())?))
}
