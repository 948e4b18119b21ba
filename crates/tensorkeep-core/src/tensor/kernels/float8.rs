//! The 8-bit floats, rounded and overflowing exactly as in PyTorch 2.16: `E4M3` saturates, and the others don't.

use crate::base::DType;

const SIGN: u8 = 0x80;

/// A signed 8-bit float format.
pub(super) struct Float8 {
    mantissa_bits: u32,
    bias: u32,
    /// The code of the largest finite value.
    largest: u8,
    /// The code, without sign, that a larger value becomes.
    overflow: u8,
    /// Whether there is no negative zero, its code being the only NaN.
    unsigned_zero: bool,
}

const E4M3: Float8 = Float8 { mantissa_bits: 3, bias: 7, largest: 0x7e, overflow: 0x7e, unsigned_zero: false };
const E5M2: Float8 = Float8 { mantissa_bits: 2, bias: 15, largest: 0x7b, overflow: 0x7c, unsigned_zero: false };
const E4M3_FNUZ: Float8 = Float8 { mantissa_bits: 3, bias: 8, largest: 0x7f, overflow: SIGN, unsigned_zero: true };
const E5M2_FNUZ: Float8 = Float8 { mantissa_bits: 2, bias: 16, largest: 0x7f, overflow: SIGN, unsigned_zero: true };

/// The value of each code, if `dtype` is an 8-bit float.
pub(super) fn values(dtype: DType) -> Option<&'static [f32; 256]> {
    Some(match dtype {
        DType::F8E4M3 => &const { E4M3.values() },
        DType::F8E5M2 => &const { E5M2.values() },
        DType::F8E4M3Fnuz => &const { E4M3_FNUZ.values() },
        DType::F8E5M2Fnuz => &const { E5M2_FNUZ.values() },
        DType::F8E8M0 => &const { powers_of_two() },
        _ => return None,
    })
}

/// The code of the 8-bit float `dtype` nearest to `value`, and whether the value was too large for the type.
pub(super) fn encode(dtype: DType, value: f32) -> (u8, bool) {
    match dtype {
        DType::F8E4M3 => E4M3.encode(value),
        DType::F8E5M2 => E5M2.encode(value),
        DType::F8E4M3Fnuz => E4M3_FNUZ.encode(value),
        DType::F8E5M2Fnuz => E5M2_FNUZ.encode(value),
        _ => nearest_power_of_two(value),
    }
}

impl Float8 {
    const fn values(&self) -> [f32; 256] {
        let mut values = [0.0; 256];
        let mut code = 0;
        while code < 128 {
            let (exponent, mantissa) = (code >> self.mantissa_bits, code % (1 << self.mantissa_bits));
            let value = match exponent {
                _ if code > self.largest as u32 && mantissa == 0 => f32::INFINITY,
                _ if code > self.largest as u32 => f32::NAN,
                0 => mantissa as f32 * f32::from_bits((128 - self.bias - self.mantissa_bits) << 23),
                _ => f32::from_bits((exponent + 127 - self.bias) << 23 | mantissa << (23 - self.mantissa_bits)),
            };
            values[code as usize] = value;
            values[code as usize + 128] = if code == 0 && self.unsigned_zero { f32::NAN } else { -value };
            code += 1;
        }
        values
    }

    #[inline(always)]
    fn encode(&self, value: f32) -> (u8, bool) {
        let sign = if value.is_sign_negative() { SIGN } else { 0 };
        if value.is_nan() {
            return (if self.unsigned_zero { SIGN } else { sign | 0x7f }, false);
        }
        let (bits, dropped) = (value.abs().to_bits(), 23 - self.mantissa_bits);
        let code = if bits < (128 - self.bias) << 23 {
            // Adding a number whose last bit is worth one subnormal step makes the processor do the rounding.
            let step_holder = f32::from_bits((128 - self.bias + dropped) << 23);
            (value.abs() + step_holder).to_bits() - step_holder.to_bits()
        } else {
            let to_even = (1 << (dropped - 1)) - 1 + (bits >> dropped & 1);
            (bits - ((127 - self.bias) << 23) + to_even) >> dropped
        };
        match code {
            0 if self.unsigned_zero => (0, false),
            _ if code > self.largest.into() => (sign | self.overflow, value.is_finite()),
            _ => (sign | code as u8, false),
        }
    }
}

const fn powers_of_two() -> [f32; 256] {
    let mut values = [f32::NAN; 256];
    values[0] = f32::MIN_POSITIVE / 2.0;
    let mut code = 1;
    while code < 255 {
        values[code as usize] = f32::from_bits(code << 23);
        code += 1;
    }
    values
}

fn nearest_power_of_two(value: f32) -> (u8, bool) {
    const HALF: u32 = 1 << 22;
    let (exponent, mantissa) = ((value.to_bits() >> 23) as u8, value.to_bits() % (2 * HALF));
    let code = exponent.saturating_add((mantissa > HALF || (mantissa == HALF && exponent > 0)).into());
    (code, code == u8::MAX && value.is_finite())
}
