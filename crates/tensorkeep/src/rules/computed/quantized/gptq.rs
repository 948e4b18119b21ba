//! GPTQ and AWQ, which store a weight turned: with a row for each input.

use std::ops::Range;

use tensorkeep_core::{
    base::{Result, invalid, unsupported},
    tensor::{
        Input, Tensor,
        formulas::{Packing, Scaling, add_to_words, unpack},
    },
};

use super::{layers::Layer, scaled::group_len, settings::Settings, tables::table};

/// Turning the packed codes costs an eighth of turning their values, but they are held meanwhile. So a large weight is
/// made in bands of rows, each from this many bytes of codes.
const BAND_BYTES: u64 = 8 << 20;

pub(super) fn gptq(layer: &Layer<'_>, settings: &Settings) -> Result<Tensor> {
    if settings.are_missing() {
        let question = "whether GPTQ stored its zero points minus one (`gptq`) or as they are (`gptq_v2`)";
        return Err(Settings::ask(question, r#"checkpoint_format = "gptq""#));
    }
    if settings.is("quant_method", "awq") {
        return Err(unsupported!("its shapes are not those of AWQ's `gemm`, the one version that can be dequantized"));
    }
    let parts = Turned::new(layer)?;
    let fits = |bits: &usize| (parts.outputs() * bits).div_ceil(32) == parts.zeros.shape()[0];
    let bits = settings.sizes("bits").into_iter().filter(|&bits| bits <= 8).chain([2, 3, 4, 5, 6, 7, 8]).find(fits);
    let bits = bits.ok_or_else(|| invalid!("its `qzeros` don't fit its {} outputs", parts.outputs()))?;
    let inputs = match layer.part("g_idx") {
        Some(group_of_input) => group_of_input.element_count(),
        None => parts.codes.shape()[1] * 32 / bits,
    };
    if parts.codes.shape()[0] != parts.outputs() {
        return Err(invalid!("it has {} outputs, and its `scales` {}", parts.codes.shape()[0], parts.outputs()));
    }

    let zeros = match zero_offset(bits, settings)? {
        Offset::FromEach(offset) => {
            let zero_of = |code: u8| ((u16::from(code) + offset) % (1 << bits)).into();
            parts.zeros(Packing::DownColumns, table(bits, zero_of)?)?
        }
        Offset::FromWords(addends) => {
            let words = add_to_words(layer.require("qzeros")?, addends)?.permute(&[1, 0])?;
            unpack(Input::Held(words), Packing::DownColumns, table(bits, f32::from)?, parts.scales.shape())?
        }
    };
    parts.in_bands(layer, &zeros, inputs, settings, |rows| {
        let codes = Input::Held(parts.codes.slice(0, rows.clone())?);
        unpack(codes, Packing::AlongRows, table(bits, f32::from)?, &[rows.len(), inputs])
    })
}

/// What was taken from the zero points before they were stored.
enum Offset {
    /// It wraps round within each, so that all ones stand for 0.
    FromEach(u16),
    /// These, in turn, from the packed words. A zero point of 0 then borrows from its neighbour.
    FromWords(&'static [u32]),
}

fn zero_offset(bits: usize, settings: &Settings) -> Result<Offset> {
    if settings.is("checkpoint_format", "gptq_v2") || settings.is("format", "gptq_v2") {
        return Ok(Offset::FromEach(0));
    }
    let quantizers = &settings.get("meta")["quantizer"];
    let mut quantizers = quantizers.as_array().into_iter().flatten().chain([quantizers]);
    let Some(release) = quantizers.find_map(|quantizer| quantizer.as_str()?.strip_prefix("gptqmodel:")) else {
        return Ok(Offset::FromEach(1));
    };
    let mut numbers = release.split('.').map(|number| number.parse::<u32>().ok());
    match (bits, numbers.next().flatten(), numbers.next().flatten()) {
        (2, ..) => Ok(Offset::FromWords(&[0x5555_5555])),
        (4, ..) => Ok(Offset::FromWords(&[0x1111_1111])),
        (8, ..) => Ok(Offset::FromWords(&[0x0101_0101])),
        // Up to 6.0 it took these, which are not 1 from each zero point. That was mended during 6.1.0-dev.
        (3, Some(..6), _) | (3, Some(6), Some(0)) => Ok(Offset::FromWords(&[0x2492_4924, 0x9249_2492, 0x4924_9249])),
        (3, Some(7..), _) => Ok(Offset::FromEach(1)),
        _ => Err(unsupported!("it isn't known how GPTQModel {release} stored zero points of {bits} bits")),
    }
}

pub(super) fn awq(layer: &Layer<'_>, settings: &Settings) -> Result<Tensor> {
    const PER_WORD: usize = 8;
    let parts = Turned::new(layer)?;
    let (words, inputs) = (parts.codes.shape()[0], parts.codes.shape()[1]);
    if words * PER_WORD != parts.outputs() || settings.is("quant_method", "gptq") {
        return Err(invalid!(
            "{:?} doesn't fit its `scales`, which have {} outputs",
            layer.codes.shape(),
            parts.outputs()
        ));
    }
    let zeros = parts.zeros(Packing::DownColumnsEvenFirst, table(4, f32::from)?)?;
    parts.in_bands(layer, &zeros, inputs, settings, |rows| {
        let codes = Input::Held(parts.codes.slice(0, rows.start / PER_WORD..rows.end / PER_WORD)?);
        unpack(codes, Packing::DownColumnsEvenFirst, table(4, f32::from)?, &[rows.len(), inputs])
    })
}

/// A layer's parts, each turned so that its outputs come first.
struct Turned {
    codes: Tensor,
    zeros: Tensor,
    scales: Tensor,
}

impl Turned {
    fn new(layer: &Layer<'_>) -> Result<Self> {
        let turn = |part: &Tensor| match part.shape() {
            [rows, columns] if *rows > 0 && *columns > 0 => part.clone().permute(&[1, 0]),
            shape => Err(invalid!("it is {shape:?}, but must be a matrix").at_tensor(part.name())),
        };
        Ok(Self { codes: turn(layer.codes)?, zeros: turn(layer.require("qzeros")?)?, scales: turn(layer.scales()?)? })
    }

    fn outputs(&self) -> usize {
        self.scales.shape()[0]
    }

    fn zeros(&self, packing: Packing, table: Tensor) -> Result<Tensor> {
        unpack(Input::Held(self.zeros.clone()), packing, table, self.scales.shape())
    }

    /// The weight, given the unpacked codes of any range of rows that starts at a multiple of 8.
    fn in_bands(
        &self,
        layer: &Layer<'_>,
        zeros: &Tensor,
        inputs: usize,
        settings: &Settings,
        codes: impl Fn(Range<usize>) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let groups = self.scales.shape()[1];
        let group_len = group_len(inputs, groups, settings)
            .ok_or_else(|| invalid!("its {inputs} inputs don't divide into {groups} groups of the configured size"))?;
        let band_count = self.codes.byte_len().div_ceil(BAND_BYTES) as usize;
        let band_len = self.outputs().div_ceil(band_count).next_multiple_of(8);

        let mut bands = Vec::new();
        for start in (0..self.outputs()).step_by(band_len) {
            let rows = start..self.outputs().min(start + band_len);
            let scaling = Scaling::new(self.scales.slice(0, rows.clone())?, [1, group_len])
                .zeros(Some(zeros.slice(0, rows.clone())?))
                .group_of_column(layer.part("g_idx").cloned());
            bands.push(scaling.apply(codes(rows)?)?);
        }
        Tensor::join(&bands, 0)
    }
}
